"""Surface variation and colour contrast over each point's nearest neighbours."""
