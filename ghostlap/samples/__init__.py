"""From a recording to batches: split, balance, augment."""
