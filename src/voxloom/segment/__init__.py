"""Semantic segmentation of point clouds, with MinkUNet and SPVCNN."""
