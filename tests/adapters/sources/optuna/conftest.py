import optuna
import pytest

optuna.logging.set_verbosity(optuna.logging.ERROR)


@pytest.fixture
def run_search():
    """Return a function that runs a seeded random search, optionally in a storage."""

    def run_study(objective, trial_count=30, enqueue=(), **options):
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0), **options)
        for params in enqueue:
            study.enqueue_trial(params)
        study.optimize(objective, trial_count, catch=(RuntimeError,))
        return study

    return run_study
