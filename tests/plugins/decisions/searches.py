"""Small searches and functions with known answers."""

from functools import cache

import numpy as np
import pandas as pd
from ConfigSpace import ConfigurationSpace

import xbo_plugins as xbo

SPACE = ConfigurationSpace(dict.fromkeys(["major", "minor", "unused"], (0.0, 1.0)))
BASELINE = {"major": 0.1, "minor": 0.1, "unused": 0.5}
NOISE_STD = 0.05


def compute_loss(configs):
    """From `BASELINE`, tuning `major` gains 0.98 and tuning `minor` gains 0.25."""
    return 1 + 2 * (configs["major"] - 0.8) ** 2 + (configs["minor"] - 0.6) ** 2


def build_table(trial_count, noise_std=0.0, max_major=1.0):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((trial_count, 3)), columns=list(SPACE))
    table["major"] *= max_major
    return table.assign(loss=compute_loss(table) + noise_std * rng.standard_normal(trial_count))


def fit_table(table, **options):
    defaults = {"objective": "loss", "direction": "minimize", "space": SPACE, "baseline": BASELINE}
    return xbo.Explainer(table, **defaults | options)


@cache
def fit_search(trial_count=80, noise_std=0.0, max_major=1.0):
    return fit_table(build_table(trial_count, noise_std, max_major))


@cache
def explain_search():
    return fit_search().explain()


@cache
def create_exact_explainer():
    return xbo.Explainer.from_function(compute_loss, SPACE, direction="minimize", baseline=BASELINE)
