"""Photographs of people, with part-label maps."""
