"""All that concerns other people's model files. No code of theirs ever runs."""
