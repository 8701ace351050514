"""One module for each binary or structured file format."""
