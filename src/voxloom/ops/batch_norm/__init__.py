"""Batch normalisation of rows in training, with the residual and the ReLU that follow it."""
