"""Numbers put into words: advice, printed commands, charts, pages and films."""
