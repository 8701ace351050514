"""Exact nearest neighbours of points in three dimensions."""
