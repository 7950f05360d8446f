"""Trade-offs between objectives: the front, what moves along it, and rules around it."""
