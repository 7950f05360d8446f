"""True objectives, and Optuna searches on them.

The YAHPO tasks are surrogates from YAHPO Gym (Pfisterer et al. 2022; lcbench data by Zimmer et al.
2021).
"""

import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from ConfigSpace import ConfigurationSpace

from benchmarks.data import DATA_DIRECTORY
from xbo_adapters.objective import Objective
from xbo_adapters.run import Run
from xbo_adapters.space.axis import ChoiceAxis
from xbo_adapters.space.encoding import Encoding, fill_inactive
from xbo_adapters.trial import Status, Trial

XGBOOST_TASKS = ("16", "40923", "41143", "470", "1487", "40499", "40966", "41164")

_IMPUTER = "num.impute.selected.cpo"
_RANGER_NUMBERS = "num.trees sample.fraction mtry.power min.node.size num.random.splits"
_XGBOOST_NUMBERS = (
    "nrounds eta gamma lambda alpha subsample max_depth min_child_weight colsample_bytree "
    "colsample_bylevel rate_drop skip_drop"
)
# For each scenario, the names of the ONNX model's categorical and numeric inputs, in order.
_MODEL_INPUTS = {
    "lcbench": (
        "OpenML_task_id",
        "epoch batch_size learning_rate momentum weight_decay num_layers max_units max_dropout",
    ),
    "rbv2_xgboost": (f"task_id booster {_IMPUTER}", f"{_XGBOOST_NUMBERS} trainsize repl"),
    "rbv2_ranger": (
        f"task_id respect.unordered.factors splitrule {_IMPUTER}",
        f"{_RANGER_NUMBERS} trainsize repl",
    ),
    "rbv2_super": (
        "task_id learner_id svm.kernel ranger.respect.unordered.factors ranger.splitrule "
        f"aknn.distance xgboost.booster {_IMPUTER}",
        " ".join(
            f"{learner}.{name}"
            for learner, names in {
                "svm": "cost gamma tolerance degree",
                "glmnet": "alpha s",
                "rpart": "cp maxdepth minbucket minsplit",
                "ranger": _RANGER_NUMBERS,
                "aknn": "k M ef ef_construction",
                "xgboost": _XGBOOST_NUMBERS,
            }.items()
            for name in names.split()
        )
        + " trainsize repl",
    ),
}


@dataclass(frozen=True)
class Task:
    """A true objective. The space's defaults are the baseline.

    Attributes:
        name: "family/instance".
        space: The search space.
        function: Maps a DataFrame of configurations to noise-free values, shape (n_rows,).
        direction: "minimize" or "maximize".
        noise_std: Standard deviation of one evaluation, in objective units.
        learning_curve: Like `function`, with a second parameter: the fraction of the full budget.
        metric: The objective's name.
        duration: Like `function`, for the training time in seconds.
    """

    name: str
    space: ConfigurationSpace
    function: Callable[[pd.DataFrame], np.ndarray]
    direction: str = "maximize"
    noise_std: float = 0.0
    learning_curve: Callable[[pd.DataFrame, float], np.ndarray] | None = None
    metric: str = "value"
    duration: Callable[[pd.DataFrame], np.ndarray] | None = None

    @property
    def objective(self):
        return Objective(self.metric, self.direction)

    def to_frame(self, configs):
        return pd.DataFrame(list(configs), columns=list(self.space))

    def evaluate_config(self, config, rng):
        """Return one noisy evaluation."""
        value = float(self.function(self.to_frame([config]))[0])
        return value + self.noise_std * rng.standard_normal()

    def build_run(self, configs, values):
        """Return these completed evaluations as a `Run`."""
        return self.build_run_from_trials(
            Trial(str(index), config, Status.COMPLETE, (value,))
            for index, (config, value) in enumerate(zip(configs, values, strict=True))
        )

    def build_run_from_trials(self, trials):
        defaults = {name: parameter.default_value for name, parameter in self.space.items()}
        return Run(self.space, tuple(trials), (self.objective,), "table", self.name, defaults)


def load_published_games():
    """Load the HyperSHAP authors' Tunability tables for lcbench (Wever et al., MIT licence)."""
    return json.loads((DATA_DIRECTORY / "games" / "lcbench_tunability.json").read_text())


def load_lcbench_task(task_id):
    fixed = {"OpenML_task_id": task_id, "epoch": 26}
    return _load_yahpo_task(f"lcbench/{task_id}", "lcbench", fixed, "epoch", outputs=(1, 0))


def load_xgboost_task(task_id):
    _, space, _ = _load_scenario("rbv2_xgboost")
    untuned_names = (_IMPUTER, "gamma", "colsample_bytree", "colsample_bylevel", "skip_drop")
    fixed = {name: space[name].default_value for name in untuned_names}
    return load_rbv2_task("rbv2_xgboost", task_id, fixed)


def load_rbv2_task(scenario, task_id, fixed=None, family=None):
    """Load an rbv2 task with the `fixed` values; `family` renames a part of a scenario."""
    fixed = {"task_id": task_id, "trainsize": 1.0, "repl": 10, **(fixed or {})}
    return _load_yahpo_task(f"{family or scenario}/{task_id}", scenario, fixed, "trainsize", (0, 6))


def make_config_suggester(space):
    """Return a function that asks an Optuna trial for the active hyperparameters of `space`."""
    encoding = Encoding(space)

    def suggest_config(trial):
        config, vector = {}, encoding.center
        for column, axis in enumerate(encoding.axes):
            if encoding.parents[column] and np.isnan(vector[column]):
                continue
            if isinstance(axis, ChoiceAxis):
                value = trial.suggest_categorical(axis.name, axis.choices)
            elif axis.integer:
                value = trial.suggest_int(axis.name, int(axis.low), int(axis.high), log=axis.log)
            else:
                value = trial.suggest_float(axis.name, axis.low, axis.high, log=axis.log)
            config[axis.name] = value
            if column in encoding.parent_columns:
                filled = fill_inactive(encoding.encode([config]), encoding.center)
                vector = encoding.deactivate(filled)[0]
        return config

    return suggest_config


def make_optuna_objective(task, seed=0):
    """Return the task as a user would write it for Optuna."""
    suggest_config, rng = make_config_suggester(task.space), np.random.default_rng(seed)
    return lambda trial: task.evaluate_config(suggest_config(trial), rng)


def create_optuna_study(task, seed, sampler="tpe"):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler_types = {"tpe": optuna.samplers.TPESampler, "random": optuna.samplers.RandomSampler}
    return optuna.create_study(direction=task.direction, sampler=sampler_types[sampler](seed=seed))


def run_optuna_study(task, n_trials, seed, sampler="tpe"):
    study = create_optuna_study(task, seed, sampler)
    study.optimize(make_optuna_objective(task, seed), n_trials=n_trials)
    return study


@cache
def _load_scenario(name):
    import onnxruntime

    directory = DATA_DIRECTORY / "yahpo" / name
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    with warnings.catch_warnings(action="ignore"):  # The file has an old ConfigSpace layout.
        space = ConfigurationSpace.from_json(directory / "config_space.json")
    session = onnxruntime.InferenceSession(str(directory / "model.onnx"), options)
    return session, space, json.loads((directory / "encoding.json").read_text())


def _restrict_space(full_space, fixed):
    """Remove the `fixed` hyperparameters, and those that their values make inactive."""
    serialized, inactive_names, conditions = full_space.to_serialized_dict(), set(fixed), []
    for condition in serialized["conditions"]:
        parts = condition.get("conditions", [condition])
        remaining = [part for part in parts if part["parent"] not in fixed]
        if any(part["value"] != fixed[part["parent"]] for part in parts if part not in remaining):
            inactive_names.add(condition["child"])
        elif remaining and condition["child"] not in fixed:
            conditions.append(condition if remaining == parts else remaining[0])
    parameters = [
        item for item in serialized["hyperparameters"] if item["name"] not in inactive_names
    ]
    return ConfigurationSpace.from_serialized_dict(
        serialized | {"hyperparameters": parameters, "conditions": conditions}
    )


def _load_yahpo_task(name, scenario, fixed, budget_name, outputs):
    """`outputs` are the model's output columns of the score and the training time."""
    session, full_space, codes = _load_scenario(scenario)
    choice_names, number_names = map(str.split, _MODEL_INPUTS[scenario])

    def predict(configs, fraction=1.0, output=outputs[0]):
        def get_column(name):
            if name not in fixed:
                return (
                    configs[name].to_numpy() if name in configs else np.full(len(configs), np.nan)
                )
            values = np.full(len(configs), fixed[name])
            for condition in full_space.parent_conditions_of[name]:
                parent_values = getattr(condition, "values", [condition.value])
                values = np.where(configs[condition.parent.name].isin(parent_values), values, 0)
            return values * fraction if name == budget_name else values

        choices = [
            [codes[name].get(value, 0) for value in get_column(name)] for name in choice_names
        ]
        numbers = np.array([get_column(name) for name in number_names], np.float32)
        inputs = {"x_cat": np.array(choices, np.int32).T, "x_cont": np.nan_to_num(numbers.T)}
        return session.run(None, inputs)[0][:, output].astype(float)

    def predict_duration(configs):
        return predict(configs, output=outputs[1])

    space = _restrict_space(full_space, fixed)
    return Task(name, space, predict, learning_curve=predict, duration=predict_duration)
