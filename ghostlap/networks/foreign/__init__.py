"""Other people's model files, rewritten in memory so that Keras 3 loads them and no code of theirs runs."""
