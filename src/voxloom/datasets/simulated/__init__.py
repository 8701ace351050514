"""Seeded simulators, for demos, tests and training that needs no download."""
