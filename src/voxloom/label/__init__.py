"""Active learning: choosing what to label (ReDAL), and taking the labels back."""
