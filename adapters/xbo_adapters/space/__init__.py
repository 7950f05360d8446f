"""Search spaces: value domains, vector encoding, constraints and subspaces."""
