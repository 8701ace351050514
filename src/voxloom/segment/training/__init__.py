"""Samples, losses and the task that trains a segmenter."""
