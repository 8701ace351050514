"""Scoring both stages."""
