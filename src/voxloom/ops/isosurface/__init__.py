"""Marching cubes, on dense arrays and on sparse blocks."""
