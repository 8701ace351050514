"""Tripod scans in any order: which of them overlap, where each stands, and their joint adjustment."""
