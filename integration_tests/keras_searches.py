"""Real Keras Tuner searches over Python functions, which are quick because nothing is trained."""

import keras_tuner as kt
from keras_tuner.engine.base_tuner import BaseTuner


class FunctionTuner(BaseTuner):
    """Scores a trial by what the hypermodel's `build` returns."""

    def run_trial(self, trial):
        return self.hypermodel.build(trial.hyperparameters)


def run_search(function, directory, oracle=None, trial_count=30, seed=1, direction="min"):
    objective = kt.Objective("score", direction)
    oracle = oracle or kt.oracles.RandomSearchOracle(objective, max_trials=trial_count, seed=seed)
    oracle.verbose = 0
    tuner = FunctionTuner(oracle, function, directory=str(directory), project_name="project")
    tuner.search()
    return tuner
