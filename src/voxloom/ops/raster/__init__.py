"""The depth image of a mesh."""
