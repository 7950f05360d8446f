"""The built-in Gaussian process (GP), fitted to warped scores."""
