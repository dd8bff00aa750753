"""Whether a model will drive, in numbers: drives, scores, errors, the decision and its causes."""
