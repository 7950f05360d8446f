"""The framework-neutral model of a hyperparameter search, and one reader per source."""
