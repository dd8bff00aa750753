"""Films of runs and recordings."""
