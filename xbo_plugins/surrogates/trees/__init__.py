"""Compiled evaluation of scikit-learn tree ensembles."""
