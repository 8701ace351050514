"""Weighted farthest-point sampling."""
