"""Explanations as text, figures and HTML pages."""
