"""The fit loop and its checkpoints."""
