"""Optimization of a surrogate over its search space."""
