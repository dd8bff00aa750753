"""Making a ghostlap model of someone else's: its preprocessing is stated or found, and the result is checked."""
