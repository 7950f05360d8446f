"""Compares the inferred active values with those that the model's code requests."""

import hashlib
import json

import keras_tuner as kt
import pytest
from ConfigSpace import ConfigurationSpace

from integration_tests.keras_searches import run_search
from xbo_adapters.sources import load
from xbo_adapters.sources.keras_tuner.native_space import snap_values

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def declare_width(hp, name):
    return hp.Int(name, 16, 256, step=16)


def build_zero_based_loop(hp):
    for i in range(hp.Int("num_layers", 1, 5)):
        declare_width(hp, f"units_{i}")
    hp.Float("lr", 1e-4, 1e-1, sampling="log")


def build_one_based_loop(hp):
    for i in range(1, hp.Int("n_layers", 1, 4) + 1):
        declare_width(hp, f"dense_{i}_units")
        hp.Choice(f"dense_{i}_activation", ["relu", "tanh"])


def build_loop_with_name_scopes(hp):
    for i in range(hp.Choice("depth", [2, 4, 6])):
        with hp.name_scope(f"layer{i + 1}"):
            hp.Float("dropout", 0, 0.5)


def build_first_layer_outside_loop(hp):
    declare_width(hp, "units_0")
    for i in range(hp.Int("num_blocks", 0, 3)):
        declare_width(hp, f"units_{i + 1}")


def build_last_layer_outside_loop(hp):
    for i in range(hp.Int("layers", 2, 5, default=3) - 1):
        declare_width(hp, f"units{i}")


def build_loop_with_opaque_counter_name(hp):
    hp.Choice("kernel_size", [3, 5])
    for i in range(hp.Int("capas", 1, 4)):
        declare_width(hp, f"units_{i}")


def build_two_loops(hp):
    for i in range(hp.Int("n_conv", 1, 3)):
        declare_width(hp, f"filters_{i}")
    for i in range(hp.Int("n_dense", 1, 3)):
        declare_width(hp, f"units_{i}")


def build_two_loops_with_counters_first(hp):
    convolutions, dense = hp.Int("conv_blocks", 1, 3), hp.Int("dense_layers", 1, 3)
    for i in range(convolutions):
        declare_width(hp, f"filters_{i}")
    for i in range(dense):
        declare_width(hp, f"units_{i}")


def build_nested_loops(hp):
    for i in range(hp.Int("num_blocks", 1, 2)):
        for j in range(hp.Int(f"block_{i}_layers", 1, 3)):
            declare_width(hp, f"block_{i}_units_{j}")


def build_fixed_blocks_beside_count(hp):
    hp.Int("layers_per_block", 1, 3)
    for i in range(3):
        declare_width(hp, f"filters_{i}")


def build_fixed_layers_and_loop(hp):
    count = hp.Int("num_layers", 1, 2)
    declare_width(hp, "conv_1_filters")
    declare_width(hp, "conv_2_filters")
    for i in range(count):
        declare_width(hp, f"units_{i}")


def build_numbered_names_without_loop(hp):
    hp.Int("num_layers", 1, 2, default=2)
    hp.Choice("kernel_size", [1, 2, 3])
    for name in ("l1", "l2", "beta_1", "beta_2"):
        hp.Float(name, 0, 1)


def build_flag_branch(hp):
    if hp.Boolean("use_dropout"):
        hp.Float("dropout_rate", 0.1, 0.5)
    hp.Boolean("batch_norm")
    declare_width(hp, "batch_size")


def build_default_flag_branch(hp):
    if hp.Choice("dropout", [True, False]):
        hp.Float("dropout_rate", 0.1, 0.5)
    declare_width(hp, "units")


def build_choice_branches(hp):
    hp.Choice("activation", ["relu", "tanh"])
    if hp.Choice("model", ["mlp", "cnn"]) == "mlp":
        declare_width(hp, "mlp_units")
    else:
        declare_width(hp, "cnn_filters")


def build_flags_in_loop(hp):
    for i in range(hp.Int("num_layers", 1, 3)):
        declare_width(hp, f"units_{i}")
        if hp.Boolean(f"dropout_{i}"):
            hp.Float(f"dropout_rate_{i}", 0.1, 0.5)


def build_loop_in_scope(hp):
    kind = hp.Choice("kind", ["linear", "deep"])
    hp.Float("lr", 0, 1)
    with hp.conditional_scope("kind", ["deep"]):
        if kind == "deep":
            for i in range(hp.Int("num_layers", 1, 4)):
                declare_width(hp, f"units_{i}")


def build_branch_with_unrelated_name(hp):
    hp.Choice("activation", ["relu", "tanh"])
    if hp.Choice("schedule", ["constant", "cosine", "step"]) == "step":
        hp.Choice("gamma", [0.1, 0.5])


def build_loops_in_branches(hp):
    if hp.Choice("model", ["mlp", "cnn"]) == "mlp":
        for i in range(hp.Int("n_dense", 1, 3)):
            declare_width(hp, f"units_{i}")
    else:
        for i in range(hp.Int("n_conv", 1, 3)):
            declare_width(hp, f"filters_{i}")


MODELS = [
    build_zero_based_loop,
    build_one_based_loop,
    build_loop_with_name_scopes,
    build_first_layer_outside_loop,
    build_last_layer_outside_loop,
    build_loop_with_opaque_counter_name,
    build_two_loops,
    build_two_loops_with_counters_first,
    build_nested_loops,
    build_fixed_blocks_beside_count,
    build_fixed_layers_and_loop,
    build_numbered_names_without_loop,
    build_flag_branch,
    build_default_flag_branch,
    build_choice_branches,
    build_flags_in_loop,
    build_loop_in_scope,
]


def get_used_names(model, values):
    """Run the model on a trial's values, and return the names that it requests."""
    hp = kt.HyperParameters()
    hp.values = dict(values)
    model(hp)
    return {entry.name for entry in hp.space if hp.is_active(entry)}


def search_model(model, directory, seed, trial_count=25):
    return run_search(lambda hp: model(hp) or 0.0, directory, trial_count=trial_count, seed=seed)


def count_inference_errors(run, tuner, model):
    """Return the numbers of unused values retained and of used values dropped."""
    false_positives = false_negatives = 0
    for trial, config in zip(run.records, run.encoding.decode(run.vectors), strict=True):
        used = get_used_names(model, tuner.oracle.trials[trial.id].hyperparameters.values)
        false_positives += len(set(config) - used)
        false_negatives += len(used - set(config))
    return false_positives, false_negatives


def remove_trial_order(directory):
    """Emulate a project of an early version: random ids, and no record of their order."""
    for file in directory.glob("trial_*/trial.json"):
        trial = json.loads(file.read_text())
        trial["trial_id"] = hashlib.sha256(trial["trial_id"].encode()).hexdigest()[:32]
        file.write_text(json.dumps(trial))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("seed", [1, 200, 3000])
def test_inference_retains_exactly_the_used_values(model, seed, tmp_path):
    tuner = search_model(model, tmp_path, seed)
    run = load(tuner)
    assert count_inference_errors(run, tuner, model) == (0, 0)

    remove_trial_order(tmp_path / "project")
    shuffled = load(tmp_path)
    assert not shuffled.is_chronological
    configs = [sorted(sorted(t.config.items()) for t in r.records) for r in (run, shuffled)]
    assert configs[0] == configs[1]


@pytest.mark.parametrize("model", [build_branch_with_unrelated_name, build_loops_in_branches])
@pytest.mark.parametrize("seed", range(1, 6000, 977))
def test_inference_never_drops_used_value_in_ambiguous_history(model, seed, tmp_path):
    tuner = search_model(model, tmp_path, seed)
    assert count_inference_errors(load(tuner), tuner, model)[1] == 0


def test_inference_finds_branch_without_name_evidence(tmp_path):
    oracle = kt.oracles.GridSearchOracle(max_trials=12)
    tuner = run_search(lambda hp: build_branch_with_unrelated_name(hp) or 1.0, tmp_path, oracle)
    run = load(tuner)
    assert count_inference_errors(run, tuner, build_branch_with_unrelated_name) == (0, 0)
    assert "gamma is active only if schedule = step" in run.notes[0]


def test_inferred_condition_is_noted_and_overridden_by_space(tmp_path):
    tuner = search_model(build_zero_based_loop, tmp_path, seed=1)
    run = load(tuner)
    assert "units_1 is built only if num_layers ≥ 2" in run.notes[0]
    flat = ConfigurationSpace()
    flat.add(list(run.space.values()))
    overridden = load(tuner, space=flat)
    assert overridden.notes == ()
    for trial in overridden.records:
        assert trial.config == tuner.oracle.trials[trial.id].hyperparameters.values


def test_inference_tolerates_crash_inside_loop(tmp_path):
    def build_and_crash_once(hp):
        for i in range(hp.Int("num_layers", 1, 6)):
            if declare_width(hp, f"units_{i}") == 16 and i == 2 and not crashes:
                crashes.append(i)
                raise MemoryError
        return 1.0

    crashes = []
    run = load(run_search(build_and_crash_once, tmp_path))
    assert run.counts["failed"] == 1
    for trial in run.records:
        assert trial.status == "failed" or len(trial.config) == 1 + trial.config["num_layers"]


@pytest.mark.parametrize("is_loop", [True, False])
def test_inference_uses_scores_if_default_model_is_deepest(is_loop, tmp_path):
    def compute_loss(hp):
        count = hp.Int("num_layers", 1, 3, default=3)
        widths = [declare_width(hp, f"units_{i}") for i in range(count if is_loop else 3)]
        return count + sum((width / 128 - 1) ** 2 for width in widths)

    run = load(run_search(compute_loss, tmp_path, trial_count=60))
    expected = {"units_1", "units_2"} if is_loop else set()
    assert {condition.child.name for condition in run.space.conditions} == expected


def test_load_keeps_conditions_after_protobuf_reorders_space(tmp_path):
    def compute_loss(hp):
        hp.Boolean("train")
        with hp.conditional_scope("train", [True]):
            hp.Choice("optimizer", ["sgd", "adam"])
            return hp.Float("momentum", 0, 1, parent_name="optimizer", parent_values=["sgd"]) or 0.0

    tuner = run_search(compute_loss, tmp_path)
    expected = load(tuner)
    for owner in (tuner.oracle, *tuner.oracle.trials.values()):
        owner.hyperparameters = kt.HyperParameters.from_proto(owner.hyperparameters.to_proto())
    space = tuner.oracle.get_space()
    assert [entry.name for entry in space.space] == ["momentum", "optimizer", "train"]
    assert (load(tuner).space, load(tuner).records) == (expected.space, expected.records)
    config = {"train": True, "optimizer": "sgd", "momentum": 0.5}
    assert snap_values(space, config) == config
