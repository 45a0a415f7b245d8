"""Small dense networks, many at once, and their compiled training."""
