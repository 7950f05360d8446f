"""Helpers that depend on no other layer of this package."""
