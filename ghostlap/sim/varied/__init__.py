"""The `varied:SEED` worlds. The seed chooses the road, the land round it, and how everything looks."""
