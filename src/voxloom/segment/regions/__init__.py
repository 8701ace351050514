"""Small pure regions, what they look like, and a quick classifier that spreads a few labels over all of them."""
