"""Small real studies for the callback, the evaluator and verification."""

from dataclasses import replace

import optuna

optuna.logging.set_verbosity(optuna.logging.ERROR)


def quadratic(trial):
    """From the center, the tuning gain is 0.64 for x, 0.09 for y and 0 for idle."""
    x, y, _ = (trial.suggest_float(name, 0, 1) for name in ("x", "y", "idle"))
    return 4 * (x - 0.1) ** 2 + (y - 0.8) ** 2


def two_objectives(trial):
    return trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)


def create_study(objective=quadratic, trial_count=0, **settings):
    settings.setdefault("sampler", optuna.samplers.RandomSampler(seed=0))
    study = optuna.create_study(**settings)
    study.optimize(objective, n_trials=trial_count)
    return study


def drop_history(explanation):
    others = tuple(map(drop_history, explanation.others))
    return replace(explanation, history=(), others=others)


def get_history_trial_counts(explanation):
    return [snapshot.trials for snapshot in explanation.history]


def get_library_records(caplog):
    return [record for record in caplog.records if record.name.startswith("xbo_plugins")]
