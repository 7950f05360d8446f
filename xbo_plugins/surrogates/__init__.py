"""Surrogate models of the objective, and their fitting to a run."""
