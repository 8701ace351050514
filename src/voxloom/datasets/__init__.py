"""Standard dataset layouts, users' own folders, simulated data and augmentation."""
