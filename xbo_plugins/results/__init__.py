"""Frozen result types and their JSON persistence."""
