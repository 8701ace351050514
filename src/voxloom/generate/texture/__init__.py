"""The second stage: painting a part-label map."""
