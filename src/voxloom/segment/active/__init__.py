"""Choosing what to label: ReDAL (Wu et al., 2021) and its baselines, simulated or with a real annotator."""
