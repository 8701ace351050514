"""Trilinear look-ups in a stack of feature grids, hashed or dense."""
