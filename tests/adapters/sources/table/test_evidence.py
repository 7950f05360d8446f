import itertools

import numpy as np
import pandas as pd
import pytest

import xbo_plugins as xbo
from xbo_adapters.errors import OptionError, SourceError
from xbo_plugins.cli import main


def load_table(table, **options):
    return xbo.load(table, **{"objective": "val_acc", "direction": "maximize"} | options)


@pytest.fixture
def search():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"lr": 10 ** rng.uniform(-5, -1, 48), "decay": rng.random(48)})
    return table.assign(val_acc=0.9 - 0.03 * (np.log10(table.lr) + 3) ** 2 - 0.05 * table.decay)


@pytest.fixture
def grid():
    cells = itertools.product([2, 4, 8, 16], [0.1, 0.3, 0.5], ["relu", "tanh"])
    table = pd.DataFrame(cells, columns=["depth", "dropout", "unit"])
    noise = np.random.default_rng(0).normal(0, 0.01, len(table))
    return table.assign(val_acc=0.7 + 0.01 * table.depth - 0.1 * table.dropout + noise)


@pytest.mark.parametrize(
    ("name", "levels"), [("rank", [2, 8, 32]), ("match_iou", [0.3, 0.5]), ("use_kl_loss", [0, 1])]
)
def test_recurring_round_values_outrank_metric_name(search, name, levels):
    search[name] = np.random.default_rng(1).choice(levels, len(search))
    assert set(load_table(search).space) == {"lr", "decay", name}


def test_columns_beside_factorial_design_are_results(grid):
    rng = np.random.default_rng(1)
    table = grid.assign(Gewinn=rng.random(24), hits=rng.poisson(2, 24), size=grid.depth * 0.731)
    assert set(load_table(table).space) == {"depth", "dropout", "unit"}


def test_orthogonal_array_keeps_every_factor():
    rows = [(a, b, (a + b) % 4, (a + 3 * b) % 4) for a in range(4) for b in range(4)]
    table = pd.DataFrame(rows, columns=list("abcd")).assign(val_acc=np.sin(range(16)))
    assert set(load_table(table).space) == set("abcd")


def test_ambiguous_column_error_gives_working_option(search, tmp_path, capsys):
    search["cost"] = np.random.default_rng(1).random(len(search))
    with pytest.raises(OptionError, match=r"'cost'.*hyperparameters=\['decay', 'lr'\]"):
        load_table(search)
    assert set(load_table(search, ignore_columns=["cost"]).space) == {"lr", "decay"}
    search.to_csv(path := tmp_path / "trials.csv")
    arguments = ["explain", str(path), "--objective", "val_acc", "--direction", "maximize"]
    assert main(arguments) == 1
    assert "--hyperparameters decay,lr" in capsys.readouterr().err
    assert main([*arguments, "--hyperparameters", "decay,lr"]) == 0
    assert "Read as hyperparameters: decay and lr." in capsys.readouterr().out


def test_data_set_column_is_never_a_hyperparameter(grid):
    offsets = {"north": 0, "south": 1, "west": 2}
    table = pd.concat(grid.assign(site=k, val_acc=grid.val_acc + v) for k, v in offsets.items())
    with pytest.raises(OptionError, match=r"'site'.*instance_column="):
        load_table(table)
    named = table.rename(columns={"site": "dataset"})
    for run in (load_table(table, instance_column="site"), load_table(named)):
        assert set(run.space) == {"depth", "dropout", "unit"}
        assert run.best.value == pytest.approx(grid.val_acc.max() + 1)


def test_configuration_name_is_a_label(grid):
    named = grid.assign(variant=[f"v{index}" for index in range(24)])
    table = pd.concat([named.assign(seed=seed) for seed in range(3)])
    assert set(load_table(table).space) == {"depth", "dropout", "unit"}
    assert load_table(named).best.trial == f"v{grid.val_acc.idxmax()}"


def test_column_options_assign_roles(grid):
    table = pd.concat(
        grid.assign(passes=passes, draw=draw, ok=True) for passes in (1, 3) for draw in (5, 6)
    ).reset_index(drop=True)
    table.loc[0, "ok"] = False
    run = load_table(table, budget_column="passes", repeat_column="draw", status_column="ok")
    assert set(run.space) == {"depth", "dropout", "unit"}
    assert {(trial.budget, trial.repeat) for trial in run.records} == {
        *itertools.product((1, 3), "56")
    }
    assert run.counts == {"complete": 95, "failed": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hyperparameters": ["dept"]}, "no column 'dept'"),
        ({"hyperparameters": []}, "one or more names"),
        ({"hyperparameters": ["depth", "val_acc"]}, "is the objective"),
        ({"hyperparameters": ["depth"], "budget_column": "depth"}, "two roles"),
        ({"budget_column": "unit"}, "not a non-negative number"),
        ({"encoding": "utf-99"}, "text encoding"),
    ],
)
def test_invalid_column_option_is_rejected(grid, options, message):
    with pytest.raises(OptionError, match=message):
        load_table(grid, **options)


def test_log_of_every_epoch_has_a_budget(grid):
    table = grid.merge(pd.DataFrame({"epoch": range(4)}), how="cross")
    table["val_acc"] -= 0.1 / (1 + table.epoch)
    explanation = xbo.explain(table, objective="val_acc", direction="maximize")
    assert explanation.budget == 3
    assert next(iter(explanation.tunability.shapley_values)) == "depth"


@pytest.mark.parametrize("name", ["fold", "trainer.seed"])
def test_missing_repeats_favor_no_configuration(search, name):
    table = search[:12].merge(pd.DataFrame({name: range(4)}), how="cross")
    is_worst = table.val_acc == table.val_acc.min()
    table["val_acc"] += np.where(table[name] == 0, 0.3, -0.1)
    observed = load_table(table[~is_worst | (table[name] == 0)]).evidence
    np.testing.assert_allclose(observed.scores, search.val_acc[:12], atol=1e-5)


def test_unshared_seeds_change_no_score(search):
    for seeds in (range(48), np.arange(48) % 4):
        observed = load_table(search.assign(seed=seeds)).evidence
        np.testing.assert_allclose(observed.scores, search.val_acc, atol=1e-5)


def test_tied_hyperparameters_are_one_player(search):
    search["solver"] = np.random.default_rng(1).choice(["a", "b", "c"], len(search))
    search["epochs"] = search.solver.map({"a": 20, "b": 50, "c": 90})
    run = load_table(search)
    assert run.space["epochs + solver"].choices == ((20, "a"), (50, "b"), (90, "c"))
    assert any("inseparable" in note for note in run.notes)
    other = load_table(
        search.assign(cost=search.decay), objective="cost", hyperparameters=run.space
    )
    assert other.space == run.space


def test_gaps_are_none_or_unknown_but_no_condition(search):
    table = search.assign(
        weights=np.random.default_rng(1).choice(["balanced", None], 48),
        width=np.repeat([64, 128], 24),
        workers=[None] * 24 + [4] * 24,
    )
    run = load_table(table)
    assert set(run.space["weights"].choices) == {"balanced", None}
    assert run.space["workers"].size == 1 and not run.space.conditions


def test_constant_columns_do_not_count_towards_limit(search):
    constants = pd.DataFrame({f"option_{index}": [index] * 48 for index in range(320)})
    assert len(load_table(search.join(constants)).encoding.players) == 2


def test_duration_objective_is_in_seconds(search):
    table = search.assign(duration=pd.to_timedelta(100 + 60 * search.decay, "s"))
    run = load_table(table, objective="duration", direction="minimize")
    assert set(run.space) == {"lr", "decay"}
    assert run.best.value == pytest.approx(100 + 60 * search.decay.min())


def test_sampled_column_with_metric_name_is_not_dropped_silently(search):
    search["match_iou"] = np.random.default_rng(1).random(len(search))
    search["val_acc"] -= (search.match_iou - 0.5) ** 2
    with pytest.raises(OptionError, match="'match_iou'"):
        load_table(search)


@pytest.mark.parametrize(
    "derive_flag",
    [
        lambda table: table.val_acc > table.val_acc.median(),
        lambda table: (table.val_acc > 0.85).astype(int),
        lambda table: table.val_acc == table.val_acc.max(),
        lambda table: np.where(table.val_acc == table.val_acc.cummax(), "keep", "discard"),
        lambda table: table.groupby("stage").val_acc.rank() > 12,
        lambda table: table.test_loss < 0.5,
    ],
    ids=["threshold", "integer", "best", "improvement", "per stage", "other result"],
)
def test_flag_derived_from_result_is_ambiguous(search, derive_flag):
    table = search.assign(stage=np.repeat([1, 2], 24), test_loss=search.decay[::-1].to_numpy())
    table["val_acc"] += 0.02 * table.stage
    with pytest.raises(OptionError, match="whether 'flag' can"):
        load_table(table.assign(flag=derive_flag(table)))


def test_flag_with_dominant_effect_is_a_hyperparameter(search):
    search["flag"] = np.random.default_rng(1).random(len(search)) < 0.5
    search["val_acc"] += search.flag
    assert set(load_table(search).space) == {"lr", "decay", "flag"}


def test_unique_text_in_small_table_is_no_hyperparameter(search):
    table = search[:6].assign(snapshot=list("uvwxyz"))
    with pytest.raises(OptionError, match="'snapshot' can be tuned"):
        load_table(table)
    assert set(load_table(table[["snapshot", "val_acc"]]).space) == {"snapshot"}
    with pytest.raises(SourceError, match=r"snapshot \(row labels\)"):
        load_table(table[["val_acc"]].assign(snapshot="models/" + table.snapshot + ".pt"))


@pytest.mark.parametrize("source_name", ["val_acc", "decay"])
def test_unfamiliar_measurement_in_small_search_is_ambiguous(search, source_name):
    table = search[:14]
    assert set(load_table(table).space) == {"lr", "decay"}
    source = table[source_name]
    measured = 20 + source / source.std() + np.random.default_rng(1).normal(0, 0.4, len(table))
    with pytest.raises(OptionError, match=r"'Ausbeute'.* can be tuned"):
        load_table(table.assign(Ausbeute=measured))


def test_count_that_tracks_objective_is_ambiguous(search):
    search["val_acc"] = np.random.default_rng(1).random(len(search))
    search["trees"] = (3000 * np.where(search.val_acc > 0.5, 1, 0.02) * search.val_acc).astype(int)
    with pytest.raises(OptionError, match="whether 'trees' can"):
        load_table(search)


def test_nearly_constant_count_is_ambiguous(search):
    search["converged"] = [19, 18, 19] + [20] * 45
    with pytest.raises(OptionError, match="whether 'converged' can"):
        load_table(search)


def test_grid_levels_may_have_many_digits(grid):
    grid["dropout"] = grid.dropout.replace({0.1: 0.149445, 0.3: 0.3719})
    assert set(load_table(grid).space) == {"depth", "dropout", "unit"}


def test_stacked_hyperparameter_values_are_ambiguous():
    table = pd.DataFrame({"swept": list("aaabbb"), "value": [0.1, 0.5, 0.9, 8, 16, 32]})
    with pytest.raises(OptionError, match=r"'value'.*Split a column"):
        load_table(table.assign(val_acc=np.sin(range(6))))


def test_adaptive_search_without_trial_order_has_no_scale():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"decay": np.append(rng.random(15), rng.uniform(0.01, 0.15, 45))})
    table["val_acc"] = 0.9 - (table.decay - 0.05) ** 2
    assert not load_table(table).space["decay"].log
    for unordered in (table[::-1], table.sort_values("val_acc")):
        with pytest.raises(OptionError, match=r"scale of 'decay'.*'trial'.*space="):
            load_table(unordered)
        assert not load_table(unordered.assign(trial=unordered.index)).space["decay"].log


def test_random_search_without_trial_order_keeps_scales(search):
    space = load_table(search.sort_values("val_acc")).space
    assert space["lr"].log and not space["decay"].log
