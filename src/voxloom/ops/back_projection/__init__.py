"""Spreading image features along their rays into a dense volume."""
