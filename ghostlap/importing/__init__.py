"""Making an ordinary ghostlap model of someone else's."""
