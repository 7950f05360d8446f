"""The content of a report, as format-independent blocks."""
