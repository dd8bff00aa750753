"""The page for watching and steering. Pages ask for what they show, so a stalled one simply stops asking."""
