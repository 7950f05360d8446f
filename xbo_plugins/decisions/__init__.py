"""Decisions on the calibrated posterior: what to ship, when to stop, and what to tune."""
