"""Ray Tune directories in states that a real search reaches only by timing or by accident."""

import json

import numpy as np
import pytest
from ConfigSpace import ConfigurationSpace

from xbo_adapters.errors import OptionError, SeveralStudiesError, SourceError
from xbo_adapters.sources import load

OPTIONS = {"objective": "loss", "direction": "minimize"}
STATE_FILE = "experiment_state-2025-01-01_00-00-00.json"


def write_trial(directory, name, losses, config=None, *, end="stopped", extra=None, **state):
    """Write a trial's files and return its state.

    `end` is "stopped", "returned", "discarded", or a status of Ray. `extra` maps the iteration to
    more entries of its result.
    """
    path = directory / name
    path.mkdir(parents=True)
    config = config or {"x": float(np.random.default_rng(list(name.encode())).random())}
    (path / "params.json").write_text(json.dumps(config))
    results = [
        {"loss": loss, "training_iteration": step, "time_total_s": float(step), "trial_id": name}
        | {"done": end == "stopped" and step == len(losses)}
        | (extra(step) if extra else {})
        for step, loss in enumerate(losses, 1)
    ]
    (path / "result.json").write_text("".join(json.dumps(result) + "\n" for result in results))
    if end == "ERROR":
        (path / "error.txt").write_text("MemoryError")
    last_result = (results[-1] if results else {}) | {"done": end in ("stopped", "returned")}
    status = end if end.isupper() else "TERMINATED"
    keys = {"trial_id": name, "relative_logdir": name, "status": status, "config": config}
    return keys | {"last_result": last_result} | state


def write_state(directory, states, name=STATE_FILE):
    entries = [[json.dumps(state), "{}"] for state in states]
    content = {"trial_data": entries, "runner_data": {"_metric": "loss"}}
    (directory / name).write_text(json.dumps(content))


def load_statuses(directory):
    return {trial.id: trial.status for trial in load(directory, **OPTIONS).records}


def load_configs(directory, configs, sampled=None, **options):
    states = [
        write_trial(directory, f"t{index:02}", [index], config, evaluated_params=sampled or {})
        for index, config in enumerate(configs)
    ]
    write_state(directory, states)
    return load(directory, **OPTIONS, **options)


def test_load_distinguishes_every_way_that_a_trial_ends(tmp_path):
    expected = {
        "stopped": "pruned",
        "discarded": "pruned",
        "returned": "complete",
        "ERROR": "failed",
        "RUNNING": "running",
        "PAUSED": "running",
    }
    states = [write_trial(tmp_path, end, [9, 8], end=end) for end in expected]
    states.append(write_trial(tmp_path, "full", [3, 2, 1]))
    states.append({"trial_id": "pending", "status": "PENDING", "config": {"x": 0.5}})
    write_trial(tmp_path, "unlisted", [0], end="RUNNING")
    write_state(tmp_path, states)
    others = {"full": "complete", "pending": "running", "unlisted": "running"}
    assert load_statuses(tmp_path) == expected | others
    assert load(tmp_path, direction="minimize").best.value == 1


def test_load_without_state_file_separates_running_from_returned_trials(tmp_path):
    write_trial(tmp_path, "a", [3, 2, 1], end="returned", extra=lambda i: {"timestamp": i})
    write_trial(tmp_path, "b", [5, 4], end="returned", extra=lambda i: {"timestamp": 3 + i})
    write_trial(tmp_path, "c", [7], end="RUNNING", extra=lambda i: {"timestamp": 60})
    write_trial(tmp_path, "d", [], end="ERROR")
    expected = {"a": "complete", "b": "complete", "c": "running", "d": "failed"}
    assert load_statuses(tmp_path) == expected


def test_load_completes_trials_that_reached_their_own_epoch_count(tmp_path):
    for name, epochs, length in [("a", 5, 5), ("b", 3, 3), ("c", 5, 1), ("d", 2, 2)]:
        write_trial(tmp_path, name, [ord(name)] * length, {"epochs": epochs})
    expected = {"a": "complete", "b": "complete", "c": "pruned", "d": "complete"}
    assert load_statuses(tmp_path) == expected


@pytest.mark.parametrize("counter", ["time_total_s", "timesteps_total"])
def test_load_completes_trials_that_reached_the_limit_of_another_counter(tmp_path, counter):
    for name, size, length in [("a", 2, 6), ("b", 3, 4), ("c", 4, 3), ("d", 2, 2)]:
        losses = [ord(name)] * length
        write_trial(tmp_path, name, losses, extra=lambda i, size=size: {counter: i * size})
    expected = {"a": "complete", "b": "complete", "c": "complete", "d": "pruned"}
    assert load_statuses(tmp_path) == expected


def test_load_completes_a_trial_that_ended_itself_at_a_target(tmp_path):
    for name, losses in {"a": [5, 4, 3], "b": [2, 0.1], "c": [9]}.items():
        write_trial(tmp_path, name, losses)
    assert load_statuses(tmp_path) == {"a": "complete", "b": "complete", "c": "pruned"}


def test_load_keeps_the_last_attempt_and_skips_a_partial_line(tmp_path):
    write_trial(
        tmp_path, "a", [9, 8, 5, 4, 3], extra=lambda i: {"training_iteration": i - 2 * (i > 2)}
    )
    write_trial(tmp_path, "b", [7])
    (tmp_path / "a" / "error.txt").write_text("The first attempt failed.")
    with (tmp_path / "b" / "result.json").open("a") as file:
        file.write('{"loss": 0.')
    first, second = load(tmp_path, **OPTIONS).records
    assert (first.status, first.intermediate_values) == ("complete", ((1, 5), (2, 4), (3, 3)))
    assert second.values == (7,)


def test_load_reads_nan_and_metrics_that_only_some_iterations_report(tmp_path):
    for name, losses in {"a": [2, None], "b": [1, "null"], "c": [0, float("nan")]}.items():
        write_trial(tmp_path, name, losses)
    run = load(tmp_path, direction="minimize")
    assert (run.counts, run.best.value) == ({"complete": 1, "non-finite": 2}, 2)


@pytest.mark.parametrize("encode", [json.dumps, dict])
def test_load_reads_state_files_of_older_versions(tmp_path, encode):
    states = [write_trial(tmp_path, "a", [1]), write_trial(tmp_path, "b", [2], end="RUNNING")]
    for state in states:
        state["logdir"] = f"C:\\ray_results\\{state.pop('relative_logdir')}"
    content = {"checkpoints": list(map(encode, states)), "runner_data": {}}
    (tmp_path / STATE_FILE).write_text(json.dumps(content))
    assert load_statuses(tmp_path) == {"a": "complete", "b": "running"}


def test_load_does_not_mix_searches_that_share_a_directory(tmp_path):
    write_state(tmp_path, [write_trial(tmp_path, name, [1]) for name in "ab"])
    newer = STATE_FILE.replace("2025", "2026")
    write_state(tmp_path, [write_trial(tmp_path, name, [2]) for name in "cd"], newer)
    assert set(load_statuses(tmp_path)) == {"c", "d"}
    assert set(load_statuses(tmp_path / STATE_FILE)) == {"a", "b"}
    assert "Left out 2 trials of other searches" in load(tmp_path, **OPTIONS).notes[-1]


def test_load_selects_an_experiment_in_a_parent_directory(tmp_path):
    for experiment in ("first", "second"):
        for name in "ab":
            write_trial(tmp_path / experiment, name, [1])
    with pytest.raises(SeveralStudiesError):
        load(tmp_path, **OPTIONS)
    with pytest.raises(OptionError, match="no study 'third'"):
        load(tmp_path, study="third", **OPTIONS)
    assert load(tmp_path, study="second", **OPTIONS).name == "second"


def test_load_infers_conditions_from_pruned_trials_too(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(24):
        optimizer = {"name": "sgd", "momentum": rng.random()} if index % 2 else {"name": "adam"}
        config = {"optimizer": optimizer, "depth": [None, 3, 5][rng.integers(3)]}
        write_trial(tmp_path, f"t{index:02}", [index] * (3 if index < 2 else 1), config)
    space = load(tmp_path, **OPTIONS).space
    assert list(map(str, space.conditions)) == ["optimizer/momentum | optimizer/name == 'sgd'"]
    assert set(space["depth"].choices) == {None, 3, 5}


def test_load_splits_only_lists_with_sampled_elements(tmp_path):
    configs = [{"layers": [8 + index, 4], "shape": [1, index % 2]} for index in range(5)]
    run = load_configs(tmp_path, configs, {"layers/0": 8, "shape": [1, 0]})
    assert run.records[1].config == {"layers/0": 9, "shape": (1, 1)}


def test_load_treats_seeds_as_repeats_and_ignores_labels(tmp_path):
    configs = [{"x": i // 2, "seed": i % 2, "output": f"run_{i}"} for i in range(8)]
    run = load_configs(tmp_path, configs)
    assert (set(run.space), run.best.repeats, run.best.value) == ({"x"}, 2, 0.5)
    assert set(load(tmp_path, hyperparameters=["x", "seed"], **OPTIONS).space) == {"x", "seed"}


def test_load_keeps_none_as_a_declared_choice(tmp_path):
    space = ConfigurationSpace({"depth": [None, 3], "fixed": (0, 9)})
    run = load_configs(tmp_path, [{"depth": d, "fixed": 1} for d in (None, 3)], space=space)
    assert run.best.config == {"depth": None, "fixed": 1}


def test_load_rejects_text_in_a_range_unless_the_key_is_omitted(tmp_path):
    configs = [{"x": index % 3, "gamma": index / 7 or "auto"} for index in range(20)]
    with pytest.raises(SourceError, match=r"'gamma' is a number.*hyperparameters="):
        load_configs(tmp_path, configs)
    assert set(load(tmp_path, hyperparameters=["x"], **OPTIONS).space) == {"x"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"objective= with one of \['accuracy', 'loss', 'duration'\]"),
        ({"objective": "loss"}, "direction='minimize'"),
        ({"objective": "speed"}, "no objective 'speed'"),
        ({"hyperparameters": ["y"], **OPTIONS}, "no hyperparameter 'y'"),
    ],
)
def test_load_names_the_missing_or_invalid_option(tmp_path, options, message):
    write_trial(tmp_path, "a", [1], extra=lambda _: {"accuracy": 0.5})
    with pytest.raises(OptionError, match=message):
        load(tmp_path, **options)


def test_load_rejects_population_based_training(tmp_path):
    write_state(tmp_path, [write_trial(tmp_path, "a", [1], experiment_tag="0@perturbed[x=0.2]")])
    with pytest.raises(SourceError, match="Population based training"):
        load(tmp_path, **OPTIONS)


@pytest.mark.parametrize("content", ["{\n", "[1]\n", "3\n"])
@pytest.mark.parametrize("file", ["a/params.json", "a/result.json", STATE_FILE])
def test_load_names_a_damaged_file(tmp_path, file, content):
    write_state(tmp_path, [write_trial(tmp_path, name, [1]) for name in "ab"])
    (tmp_path / file).write_text(content)
    with pytest.raises(SourceError, match=file.partition("/")[0] + "['/]"):
        load(tmp_path, **OPTIONS)
