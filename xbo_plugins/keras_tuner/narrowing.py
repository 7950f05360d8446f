"""Creates a tuner that is restricted to a rule."""

import copy
import logging
import shutil
from pathlib import Path
from types import MethodType
from typing import Any

import keras_tuner
from keras_tuner.engine.base_tuner import BaseTuner
from keras_tuner.engine.hyperparameters import Float, Int
from keras_tuner.engine.trial import Trial

from xbo_adapters.errors import OptionError, SourceError
from xbo_adapters.sources.keras_tuner import CONDITIONS_FILE, VERIFICATION_FILE, internals
from xbo_adapters.sources.keras_tuner.convert import list_undeclared_conditions
from xbo_adapters.sources.keras_tuner.native_space import (
    is_same_value,
    restrict_hyperparameters,
    snap_values,
)
from xbo_adapters.space.values import Config
from xbo_adapters.trial import Status
from xbo_plugins._utils.validation import check_integer
from xbo_plugins.integration.narrowing import choose_unused_name, plan_narrowing
from xbo_plugins.keras_tuner.callback import remove_copied_hooks
from xbo_plugins.keras_tuner.detached import load_detached_trials
from xbo_plugins.results.rule import Rule

_logger = logging.getLogger(__name__)


def narrow(
    tuner: Any,
    rule: Rule | None = None,
    *,
    n_trials: int | None = None,
    project_name: str | None = None,
    **options: Any,
) -> Any:
    """Create a tuner that searches only inside a rule. Call its `search()`.

    Args:
        tuner: The finished search, which is not modified.
        rule: The region to search; by default the best rule.
        n_trials: Number of new trials; by default the oracle's `max_trials`.
        project_name: Name of the new project, which is saved in `tuner.directory`.
        **options: Options of `explain`.

    Returns:
        A tuner with the same class, model and settings, warm-started with copies of the completed
        trials inside the rule, including their checkpoints.
    """
    if not isinstance(tuner, BaseTuner):
        raise SourceError(
            "narrow needs the tuner, which has the model. Construct it again with "
            "overwrite=False to load a saved project, or paste rule.code('keras_tuner')."
        )
    if n_trials is not None:
        check_integer(n_trials, "n_trials", min_value=1)
        if isinstance(tuner.oracle, keras_tuner.oracles.HyperbandOracle):
            raise OptionError("Hyperband's brackets set the number of trials. Omit n_trials.")
    plan = plan_narrowing(tuner, rule, options, "keras_tuner")
    name = choose_unused_name(Path(tuner.directory), tuner.project_name, project_name)
    space = restrict_hyperparameters(tuner.oracle.get_space(), plan.axes)
    oracle = internals.clone_oracle(tuner.oracle, space)
    trials = load_detached_trials(tuner.oracle) | tuner.oracle.trials
    warm_start = [
        (trials[record.id], values)
        for record in plan.run.records
        if record.status is Status.COMPLETE and plan.rule.contains(record.config)
        if (values := _convert_values(trials[record.id], record.config, space)) is not None
    ]
    if new_trial_count := n_trials or oracle.max_trials:
        oracle.max_trials = new_trial_count + len(warm_start)  # Copied trials also count.

    narrowed = _copy_tuner(tuner, oracle, name)
    # The new space declares every name in advance, so its history cannot show these conditions.
    if conditions := list_undeclared_conditions(tuner):
        internals.write_project_file(narrowed.project_dir, CONDITIONS_FILE, conditions)
    for trial, values in warm_start:
        _copy_trial(trial, values, tuner, narrowed)
    narrowed.save()
    return narrowed


def _copy_tuner(tuner: Any, oracle: Any, project_name: str) -> Any:
    """Return a tuner with the attributes of `tuner`, for `oracle` and a new project."""
    copied = copy.copy(tuner)
    remove_copied_hooks(copied)
    for name, override in list(vars(copied).items()):
        if isinstance(override, MethodType) and override.__self__ is tuner:
            setattr(copied, name, MethodType(override.__func__, copied))
        elif callable(getattr(type(tuner), name, None)):
            delattr(copied, name)  # It may refer to `tuner`, and would write to the old project.
            _logger.warning(
                "The narrowed tuner uses its class's %s, not the function that was assigned to "
                "the original tuner. Assign it again if it is needed.",
                name,
            )
    BaseTuner.__init__(copied, oracle, tuner.hypermodel, tuner.directory, project_name)
    copied.tuner_id = tuner.tuner_id
    return copied


def _convert_values(trial: Trial, used: Config, space: Any) -> dict[str, Any] | None:
    """Return the values of `trial` in the narrowed `space`, or None if it has no such values.

    Args:
        trial: A trial inside the rule.
        used: Its active values, which may change only by rounding. The others may lie anywhere.
        space: The narrowed `HyperParameters`.
    """
    recorded = dict(used) | trial.hyperparameters.values
    # A promoted trial refers to the trial that it resumed from, but has its own checkpoint.
    recorded.pop("tuner/trial_id", None)
    values = snap_values(space, recorded)
    for entry in space.space:
        name = entry.name
        if name in used and name in values and not is_same_value(recorded[name], values[name]):
            if not isinstance(entry, Int | Float):
                return None  # Such as a default between two steps.
            values[name] = recorded[name]
    names = {entry.name for entry in space.space}
    return {name: value for name, value in recorded.items() if name not in names} | values


def _copy_trial(original: Trial, values: dict[str, Any], source: Any, target: Any) -> None:
    """Copy a trial, with these hyperparameter `values`, from the tuner `source` to `target`."""
    oracle = target.oracle
    trial = Trial.from_state(copy.deepcopy(original.get_state()))
    trial.trial_id = str(len(oracle.trials)).zfill(len(str(oracle.max_trials)))
    trial.hyperparameters = oracle.get_space()
    trial.hyperparameters.values = values
    if (directory := Path(source.project_dir, f"trial_{original.trial_id}")).is_dir():
        shutil.copytree(
            directory,
            target.get_trial_dir(trial.trial_id),
            ignore=shutil.ignore_patterns(VERIFICATION_FILE),
            dirs_exist_ok=True,
        )

    # create_trial would consume slots in Hyperband's brackets and in a grid.
    oracle.trials[trial.trial_id] = trial
    if not isinstance(oracle, keras_tuner.oracles.GridSearchOracle):
        oracle.start_order.append(trial.trial_id)  # A grid search starts only if this is empty.
    oracle.end_order.append(trial.trial_id)
    internals.record_trial(oracle, trial)
