"""Pairs of scans for SARNet."""
