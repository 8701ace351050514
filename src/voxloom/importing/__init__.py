"""Turning the checkpoints that other projects have released into model files."""
