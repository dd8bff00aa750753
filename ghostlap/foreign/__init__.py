"""Reading model files that ghostlap did not write. No code of theirs ever runs."""
