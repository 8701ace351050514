"""Scores that more than one system uses."""
