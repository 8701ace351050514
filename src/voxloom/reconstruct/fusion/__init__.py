"""TSDF fusion of depth images."""
