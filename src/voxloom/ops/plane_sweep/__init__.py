"""Matching an image against its neighbours on planes of constant depth, and smoothing the costs."""
