"""Matching scans by local shape on the CPU: descriptors, and groups of matches that keep their distances."""
