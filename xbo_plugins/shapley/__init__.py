"""Cooperative game theory: coalitions, Shapley values and interaction indices."""
