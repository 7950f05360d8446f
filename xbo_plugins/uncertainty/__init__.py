"""The uncertainty of an explanation, and the trials that would reduce it."""
