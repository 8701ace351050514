"""From a raw scan to the surface that a field is fitted to."""
