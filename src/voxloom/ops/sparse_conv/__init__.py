"""Sparse convolution over a kernel map."""
