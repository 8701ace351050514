"""Labelling a cloud with a trained model."""
