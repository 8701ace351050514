"""Posed RGB-D scenes for Atlas."""
