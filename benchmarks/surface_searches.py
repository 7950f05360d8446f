"""A finished random search of any size, as a table and as each framework's live object."""

from dataclasses import dataclass
from functools import cached_property
from unittest.mock import patch

import ConfigSpace as cs
import numpy as np
import pandas as pd

MODELS = ("a", "b", "c")


@dataclass(frozen=True)
class SyntheticSearch:
    """A choice of model and some floats. If conditional, two in three floats belong to a model."""

    trial_count: int
    hyperparameter_count: int
    shape: str
    seed: int = 0

    @cached_property
    def parent_models(self):
        """The model under which each float is active, or None if it is unconditional."""
        cycle = (None, "a", "b") if self.shape == "conditional" else (None,)
        return {
            f"x{rank}": cycle[rank % len(cycle)] for rank in range(self.hyperparameter_count - 1)
        }

    def list_active_floats(self, model):
        return [
            name
            for name, parent_model in self.parent_models.items()
            if parent_model in (None, model)
        ]

    def compute_loss(self, config):
        """Sum quadratics of decreasing weight, a cost per model, and one interaction."""
        values = [config.get(name, 0.5) for name in self.parent_models]
        quadratics = sum((x - 0.8) ** 2 / (1 + rank) for rank, x in enumerate(values))
        return quadratics + 0.1 * (config["model"] != "b") + 0.2 * values[0] * (1 - values[1])

    @cached_property
    def history(self):
        """(configuration, loss with noise) of each trial."""
        rng, history = np.random.default_rng(self.seed), []
        for index in rng.integers(len(MODELS), size=self.trial_count):
            names = self.list_active_floats(MODELS[index])
            floats = dict(zip(names, rng.random(len(names)).tolist(), strict=True))
            config = {"model": MODELS[index], **floats}
            history.append((config, self.compute_loss(config) + 0.01 * rng.normal()))
        return history

    def write_csv(self, directory):
        path = directory / f"trials{self.seed}.csv"
        rows = [config | {"loss": loss} for config, loss in self.history]
        pd.DataFrame(rows).to_csv(path, index_label="number")
        return path

    def evaluate_trial(self, trial):
        model = trial.suggest_categorical("model", MODELS)
        floats = {name: trial.suggest_float(name, 0, 1) for name in self.list_active_floats(model)}
        return self.compute_loss({"model": model, **floats})

    def create_study(self, storage=None):
        import optuna
        from optuna.distributions import CategoricalDistribution, FloatDistribution

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        distributions = dict.fromkeys(self.parent_models, FloatDistribution(0, 1))
        distributions["model"] = CategoricalDistribution(MODELS)
        study = optuna.create_study(storage=storage)
        study.add_trials(
            optuna.create_trial(
                params=config,
                distributions={name: distributions[name] for name in config},
                value=loss,
            )
            for config, loss in self.history
        )
        return study

    def create_facade(self, directory):
        from smac import RandomFacade, Scenario

        space = cs.ConfigurationSpace({"model": list(MODELS)})
        space.add([cs.Float(name, (0, 1)) for name in self.parent_models])
        for name, parent_model in self.parent_models.items():
            if parent_model:
                space.add(cs.EqualsCondition(space[name], space["model"], parent_model))
        scenario = Scenario(space, output_directory=directory, deterministic=True)
        facade = RandomFacade(
            scenario, lambda config, seed=0: self.compute_loss(dict(config)), logging_level=False
        )
        # SMAC rescans every trial whenever one is added, which is too slow for the large sizes.
        with patch.object(facade.runhistory, "_update_objective_bounds", lambda: None):
            for config, loss in self.history:
                facade.runhistory.add(cs.Configuration(space, config), loss, seed=0)
        facade.runhistory._update_objective_bounds()
        return facade

    def create_tuner(self, directory):
        import keras_tuner
        from keras_tuner.engine.trial import Trial

        def declare_config(hp):
            config = {"model": hp.Choice("model", MODELS)}
            for name, parent_model in self.parent_models.items():
                scope = (
                    {"parent_name": "model", "parent_values": [parent_model]}
                    if parent_model
                    else {}
                )
                config[name] = hp.Float(name, 0, 1, **scope)
            return {name: value for name, value in config.items() if value is not None}

        class Tuner(keras_tuner.RandomSearch):
            def run_trial(_, trial, **kwargs):
                return self.compute_loss(declare_config(trial.hyperparameters))

        space = keras_tuner.HyperParameters()
        declare_config(space)
        tuner = Tuner(max_trials=self.trial_count, hyperparameters=space, directory=directory)
        for number, (config, loss) in enumerate(self.history):
            trial = Trial(keras_tuner.HyperParameters(), str(number), "COMPLETED")
            trial.hyperparameters._space, trial.hyperparameters.values = space.space, config
            trial.metrics.register(tuner.oracle.objective.name, "min")
            trial.metrics.update(tuner.oracle.objective.name, loss)
            trial.score, trial.best_step = loss, 0
            tuner.oracle.trials[trial.trial_id] = trial
            tuner.oracle.start_order.append(trial.trial_id)
            tuner.oracle.end_order.append(trial.trial_id)
        tuner.oracle.save()
        return tuner
