"""Small searches with known answers, whose explanations are cached for the output tests."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import optuna
import pandas as pd

import xbo_plugins as xbo

SCRIPT = "<script>window.ran=1</script>"
IMAGE = '<img src="x" onerror="window.ran=1">'
FORMULA = "=SUM(A1)"
PIPE = "a|b"
KANJI = "学習率"
MARKUP = "*$x$* [y](z) `w`"
ESCAPE = "\x1b[2Jwiped\nline"
SPECIAL_NAMES = (SCRIPT, FORMULA, PIPE, KANJI)

LONG_NAMES = [f"pipeline/feature_extractor/block_{n:02}/regularisation" for n in range(40)]
IMPORTANT_NAMES = [LONG_NAMES[n] for n in (7, 19, 33)]


def create_study(objective, trial_count, name="tuning", metrics=("loss",), first_config=None):
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        study_name=name,
        directions=["minimize"] * len(metrics),
        sampler=optuna.samplers.RandomSampler(seed=0),
    )
    with warnings.catch_warnings(action="ignore"):  # set_metric_names is experimental.
        study.set_metric_names(list(metrics))
    if first_config:
        study.enqueue_trial(first_config)
    study.optimize(objective, n_trials=trial_count)
    return study


def _evaluate_conditional_objective(trial):
    rate = np.log10(trial.suggest_float("rate", 1e-5, 1, log=True))
    width = trial.suggest_float("width", 0, 1)
    trial.suggest_float("unused", 0, 1)
    loss = 1 + (0.3 * (rate + 2) ** 2 + 0.2) * (1 + 4 * (width - 0.7) ** 2)
    if trial.suggest_categorical("model", ["linear", "tree"]) == "linear":
        return loss + 0.03
    return loss + 0.02 * (trial.suggest_int("depth", 1, 9) - 6) ** 2


@cache
def _get_explainer():
    first_config = {"rate": 1e-4, "width": 0.1, "unused": 0.5, "model": "tree", "depth": 1}
    return xbo.Explainer(
        create_study(_evaluate_conditional_objective, 120, first_config=first_config)
    )


@cache
def explain_complete_search():
    """Return an explanation whose report has every section."""
    return replace(_get_explainer().explain(), history=xbo.history(_get_explainer().run, 3))


@cache
def explain_special_characters():
    """Explain a search whose names and choices contain markup, formulas and control codes."""

    def objective(trial):
        x, y, z = (trial.suggest_float(name, 0, 1) for name in (SCRIPT, FORMULA, KANJI))
        choice = trial.suggest_categorical(PIPE, [FORMULA, IMAGE, MARKUP, ESCAPE])
        return 4 - 3 * x * y - z + 0.6 * (choice != IMAGE)

    first_config = {SCRIPT: 0.1, FORMULA: 0.1, KANJI: 0.1, PIPE: ESCAPE}
    study = create_study(objective, 70, f"</title>{SCRIPT}", [f"@{MARKUP}"], first_config)
    return replace(xbo.explain(study), history=xbo.history(study, 2))


@cache
def explain_long_names():
    """Explain 40 hyperparameters with long names, of which three affect the score."""
    table = pd.DataFrame(np.random.default_rng(0).random((120, 40)), columns=LONG_NAMES)
    table["score"] = table[IMPORTANT_NAMES] @ [3, 2, 1]
    return xbo.explain(table, objective="score", direction="maximize")


@cache
def explain_noise():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((40, 4)), columns=["alpha", "beta", "gamma", "loss"])
    return xbo.explain(table, objective="loss", direction="minimize")


def evaluate_two_objectives(trial):
    """`error` depends on x alone, and `size` on y."""
    x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
    return (x - 0.9) ** 2, 100 * y


@cache
def explain_two_objectives():
    return xbo.explain_each(create_study(evaluate_two_objectives, 30, metrics=("error", "size")))
