"""What changed between two searches, beyond the uncertainty of both."""
