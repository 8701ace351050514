"""The first stage: a neural field that is rendered to part-label maps."""
