"""Labelled clouds: the published layouts, and users' own folders."""
