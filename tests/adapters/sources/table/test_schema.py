import gc
import itertools

import numpy as np
import pandas as pd
import pytest
from ConfigSpace import Categorical, ConfigurationSpace, Float
from hypothesis import given, settings
from hypothesis import strategies as st

from xbo_adapters.errors import LimitError, OptionError, SourceError
from xbo_adapters.sources import load


def load_table(table, **options):
    return load(table, **{"objective": "strength", "direction": "maximize"} | options)


def test_notes_describe_inferred_space(welds):
    original = welds.copy()
    run = load_table(welds)
    pd.testing.assert_frame_equal(welds, original)
    notes = " ".join(run.notes)
    assert "dwell_time (integers 50 to 400 in steps of 50)" in notes
    assert "gas ('NA' / 'None' / 'argon' / 'null')" in notes
    assert "pulsed (False / True)" in notes
    assert "flow is active only if gas = argon" in notes
    assert run.space["leak rate"].log and not run.space["current"].log
    assert run.space["current"].lower == welds["current"].min()
    assert (run.best.value, run.best.trial) == (
        welds["strength"].max(),
        str(welds["strength"].idxmax()),
    )


@pytest.mark.parametrize("is_enabled", [False, True])
def test_load_preserves_gc_state_after_error(welds, is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        with pytest.raises(OptionError):
            load_table(welds, objective="stength")
        assert gc.isenabled() is is_enabled
    finally:
        gc.enable()


def test_schema_ignores_column_order(welds):
    welds = welds.assign(run=range(40), loss=welds["current"] / 7)
    first, second = load_table(welds), load_table(welds[welds.columns[::-1]])
    assert (first.space, first.records, first.notes) == (second.space, second.records, second.notes)


def test_load_requires_direction(welds):
    with pytest.raises(OptionError, match="direction='maximize' or"):
        load(welds.rename(columns={"strength": "accuracy"}))
    assert load(welds.assign(direction="MINIMIZE")).direction == "minimize"


def test_load_rejects_ambiguous_objective(welds):
    assert load_table(welds, objective=None).objective == "strength"
    with pytest.raises(OptionError, match="'strength' or 'val_loss'"):
        load_table(welds.assign(val_loss=welds["current"] / 7), objective=None)
    with pytest.raises(OptionError, match="which column is the objective"):
        load_table(welds.rename(columns={"strength": "sigma"}), objective=None)
    with pytest.raises(OptionError, match="no column 'stength'"):
        load_table(welds, objective="stength")
    with pytest.raises(SourceError, match="not a number"):
        load_table(welds, objective="gas")


def test_roles_separate_hyperparameters_from_other_columns(welds):
    rng = np.random.default_rng(1)
    result_names = "duration,train_time,Elapsed (s),val_loss,test_f1,Accuracy (%),latency_ms,r2"
    other_columns = {name: rng.random(40) for name in result_names.split(",")} | {
        "Unnamed: 0": range(40),
        "Trial No.": range(1, 41),
        "Versuch": rng.permutation(40),
        "run_id": [f"r{index}" for index in range(40)],
        "when": pd.date_range("2024-01-01", periods=40),
        "day": [f"2024-02-0{index % 3 + 1}" for index in range(40)],
        "seed": rng.integers(3, size=40),
        "notes": rng.choice(["redo", "fine"], 40),
        "user_attrs_gpu": rng.integers(2, size=40),
    }
    hyperparameter_names = (
        "max_iter,n_steps,epochs,num_runs,time_limit,loss_weight,step,x1,hold time"
    )
    hyperparameter_names += ",min_split_loss,field strength,alpha_value,final_temperature"
    hyperparameters = {
        name: rng.integers(1, 500, 40) for name in hyperparameter_names.split(",")
    } | {
        "loss": rng.choice(["l1", "l2"], 40),
        "precision": rng.choice([16, 32], 40),
        "test_size": rng.choice([0.1, 0.2], 40),
        "lora_rank": rng.choice([4, 8, 16], 40),
        "Time (min)": rng.choice([10, 20, 30], 40),
    }
    run = load_table(welds.assign(**other_columns, **hyperparameters, status="ok"))
    assert set(run.space) == set(load_table(welds).space) | set(hyperparameters)
    unused_note = next(note for note in run.notes if "left out" in note)
    assert all(name in unused_note for name in other_columns)


def test_roles_keep_single_sweep_as_hyperparameter():
    sweep = pd.DataFrame({"k": range(1, 31), "sigma": np.sin(range(30))})
    assert list(load_table(sweep, objective="sigma").space) == ["k"]


def test_roles_mark_factorial_design_responses_as_results():
    design = pd.DataFrame(itertools.product([1, 2, 3], [10, 20, 30], "ab"), columns=list("xyz"))
    design[["strength", "porosity"]] = np.random.default_rng(0).random((18, 2))
    run = load_table(design)
    assert set(run.space) == set("xyz")
    assert "porosity (treated as results" in run.notes[-1]


def make_independent_table(seed, row_count=80):
    """Return four independent hyperparameters and a strength that depends on three, and the rng."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((row_count, 4)), columns=list("abcd"))
    return table.assign(strength=table.a + table.b - 4 * (table.c - 0.5) ** 2), rng


@pytest.mark.parametrize("seed", range(5))
def test_dependence_detects_measurements_with_unknown_names(seed):
    table, rng = make_independent_table(seed)
    noise = rng.normal(0, 0.05, (2, len(table)))
    run = load_table(
        table.assign(zeta=np.exp(table.strength + noise[0]), heat=table.c + table.d + noise[1])
    )
    assert set(run.space) == set("abcd")
    assert "heat, zeta (treated as results" in run.notes[-1]


def test_dependence_rejects_confounded_column_pair():
    table = make_independent_table(0)[0].eval("heat = 3 * d + 1")
    with pytest.raises(OptionError, match=r"'d' and 'heat'.*hyperparameters=\['a', 'b', 'c'\]"):
        load_table(table)
    space = ConfigurationSpace(dict.fromkeys("abcd", (0.0, 1.0)))
    assert load_table(table, space=space).space == space


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("design", ["dominant", "mixture", "walk", "parent"])
def test_dependence_keeps_correlated_hyperparameters(design, seed):
    table, rng = make_independent_table(seed)
    if design == "dominant":
        table["strength"] = table.a
    elif design == "mixture":
        table[list("abc")] = rng.dirichlet([1, 1, 1], len(table))
    elif design == "walk":
        table[list("abcd")] = rng.normal(0.3, 1, (len(table), 4)).cumsum(axis=0)
    else:
        table.loc[table.a < 0.5, list("bcd")] = np.nan
    assert set(load_table(table).space) == set(table) - {"strength"}


def test_statuses_follow_status_column_and_missing_values(welds):
    table = welds.astype({"strength": object}).assign(Status="OK")
    table.loc[:3, "Status"] = ["Failed", "pruned", "running", "cracked"]
    table.loc[:6, "strength"] = [999, 999, None, 1, None, "crashed", np.inf]
    run = load_table(table)
    assert run.counts == {"complete": 34, "pruned": 1, "failed": 3, "running": 1, "non-finite": 1}
    assert run.best.value == welds["strength"][7:].max()
    assert "'cracked' count as complete if they have a score" in run.notes[-1]


def test_load_round_trips_run_trials_frame(welds):
    run = load_table(welds.assign(budget=[1, 3] * 20, instance=list("abcd") * 10))
    reloaded = load_table(run.trials)
    assert {trial.budget for trial in run.records} == {1, 3}
    assert set(reloaded.space) == set(run.space) == set(load_table(welds).space)
    assert (reloaded.best.trial, reloaded.best.value) == (run.best.trial, run.best.value)


def test_declared_space_determines_hyperparameters(welds):
    space = ConfigurationSpace()
    space.add(
        Float("Current", (0, 500)), Float("duration", (0, 1)), Categorical("cap", [None, "1"])
    )
    run = load_table(welds.assign(duration=0.5, cap=["None", "1", None, "1"] * 10), space=space)
    assert run.space is space
    assert [trial.config["cap"] for trial in run.records[:3]] == [None, "1", None]
    assert "gas" in run.notes[0]
    with pytest.raises(OptionError, match="'current' cannot be"):
        load_table(welds, space=ConfigurationSpace({"current": (0.0, 1.0)}))
    with pytest.raises(OptionError, match="No trial has volts"):
        load_table(welds, space=ConfigurationSpace({"current": (0.0, 500.0), "volts": (0.0, 1.0)}))


def test_domains_support_constants_and_mixed_choices(welds):
    choices = ["auto", 2, 0.5, True, (64, 32), "=SUM(A1)", "<script>", "a|b"]
    run = load_table(welds.assign(alloy="steel", gap=0.5, 学習率=choices * 5))
    assert "alloy (fixed at 'steel')" in run.notes[0] and "gap (fixed at 0.5)" in run.notes[0]
    assert list(map(repr, run.trials["学習率"][:8])) == list(map(repr, choices))


@pytest.mark.parametrize("typo", ["about 2", "#REF!"])
@pytest.mark.parametrize("name", ["current", "dwell_time"])
def test_domains_reject_typo_among_numbers(welds, name, typo):
    table = welds.astype({name: object})
    table.loc[3, name] = typo
    with pytest.raises(SourceError, match=f"{name}.*{typo}"):
        load_table(table)


def test_load_rejects_table_without_search(welds):
    for table, message in [
        (welds[:0], "no trials"),
        (welds[["strength"]], "No column"),
        (welds[["gas", "gas", "strength"]], "Several columns are named 'gas'"),
        ({"x": [1, 2], "strength": [1]}, "not a table"),
    ]:
        with pytest.raises(SourceError, match=message):
            load_table(table)
    with pytest.raises(LimitError):
        load_table(pd.DataFrame({"x": 0.0, "strength": np.zeros(200_001)}))


def test_size_limit_counts_only_hyperparameter_columns():
    wide_table = pd.DataFrame(np.random.default_rng(0).random((30, 301)))
    with pytest.raises(LimitError, match="301 hyperparameters"):
        load_table(wide_table.add_prefix("x").assign(strength=wide_table[0]))
    # No trial has a score in the first rows, which are all that the early check reads.
    late_scores = wide_table.add_prefix("user_attrs_").assign(
        x=wide_table[0], strength=wide_table[1][20:]
    )
    assert list(load_table(late_scores).space) == ["x"]


@settings(derandomize=True, max_examples=30)
@given(seed=st.integers(0, 10**6), decades=st.integers(2, 9), min_exponent=st.integers(-18, 3))
def test_domains_recover_sampling_scale(seed, decades, min_exponent):
    uniform, other = np.random.default_rng(seed).random((2, 60))
    columns = {
        "log": 10 ** (min_exponent + decades * uniform),
        "linear": 10.0**min_exponent * other,
    }
    run = load_table(pd.DataFrame(columns | {"strength": uniform}))
    assert run.space["log"].log and not run.space["linear"].log
    assert run.encoding.contains(run.vectors).all()
