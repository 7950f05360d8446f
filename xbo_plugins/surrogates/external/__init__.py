"""Surrogates that wrap an estimator, a native optimizer model or an objective function."""
