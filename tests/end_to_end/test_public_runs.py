"""Every public run, explained as its authors saved it."""

import math

import pytest

import xbo_plugins as xbo

RUNS = [
    ("optuna/sqlite-2.10-four-studies/optuna.db", {"study": "optuna_ensemble"}, 0.9763169),
    ("optuna/sqlite-3.0-conditional/optuna-prepared.db", {}, 0.8598338),
    ("optuna/sqlite-3.6-pruned-layers/sample_db.sqlite3", {}, 0.946875),
    ("optuna/sqlite-4.4-pruned/optuna_study.db", {"study": "amp_tune"}, 0.00069513),
    ("optuna/sqlite-4.4-pruned/optuna_study.db", {"study": "phase_tune"}, 8.5667315),
    ("keras_tuner/hyperband-cyp", {}, 0.9119246),
    ("keras_tuner/hyperband-dynamic-layers", {}, 0.7420294),
    ("keras_tuner/old-autokeras-greedy", {}, 27.730875),
    ("smac/v1-mlp", {}, 0.1479821),
    ("smac/v1-outlier-conditional", {}, 0.0700713),
    ("smac/v2.0-multi-seed", {}, 0.0211503),
    ("smac/v2.0-multi-fidelity", {}, 0.0155850),
    ("smac/v2.2-multi-objective", {"objective": "model_size"}, 1036),
    ("smac/v2.3-dict-rows", {}, 0.0361668),
]


def read_directory(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


# From Python 3.13, the connections that Optuna left open in other tests warn when collected.
@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize(("name", "options", "best"), RUNS, ids=[run[0] for run in RUNS])
def test_explain_reads_a_public_run_without_changing_it(
    data_directory, name, options, best, tmp_path
):
    source = data_directory / "runs" / name
    directory = source if source.is_dir() else source.parent
    before = read_directory(directory)
    explanation = xbo.explain(source, **options)
    assert read_directory(directory) == before
    assert xbo.load(source, **options).best.value == pytest.approx(best, rel=1e-5)
    assert explanation.best.budget == explanation.budget
    for game in (explanation.tunability, explanation.ablation):
        assert math.fsum(game.shapley_values.values()) == pytest.approx(game.total)
    if explanation.trust.level != "none":
        assert explanation.gain == pytest.approx(explanation.ablation.total)
    assert min(explanation.tunability.shapley_values.values()) >= 0
    # Each of these metrics is an accuracy, an error or a size.
    assert all(rule.typical >= 0 for rule in explanation.rules)
    loaded = xbo.Explanation.load(explanation.save(tmp_path / "saved.json"))
    assert (loaded, str(loaded)) == (explanation, str(explanation))
