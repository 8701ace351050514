"""Surveys of many tiles, or of one that is larger than memory: where their points lie, and reading any box of them."""
