"""Inference of a search space and its conditions from trials, for sources that declare none."""
