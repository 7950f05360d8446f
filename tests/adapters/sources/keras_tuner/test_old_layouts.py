"""Project directories as early versions of Keras Tuner wrote them."""

import json

from xbo_adapters.sources import load


def make_entry(class_name, name, **settings):
    return {"class_name": class_name, "config": {"name": name, "default": None, **settings}}


def load_legacy_project(directory, space, trials):
    (directory / "oracle.json").write_text(json.dumps({"hyperparameters": {"space": space}}))
    for index, values in enumerate(trials):
        epochs = [{"value": [index, index + 1], "step": 0}, {"value": [-1, -1], "step": 1}]
        state = {
            "trial_id": f"{index:x}".ljust(32, "f"),
            "hyperparameters": {"space": space, "values": values},
            "metrics": {"metrics": {"val_acc": {"direction": "max", "observations": epochs}}},
            "score": index + 0.5,
            "best_step": 0,
            "status": "COMPLETED",
        }
        (directory / f"trial_{index}").mkdir()
        (directory / f"trial_{index}" / "trial.json").write_text(json.dumps(state))
    return load(directory)


def get_axis_values(run, name):
    axis = run.encoding.axes[run.encoding.get_column(name)]
    return axis.decode(axis.build_grid(100))


def test_reader_parses_scopes_encoded_in_names(tmp_path):
    space = [
        make_entry("Choice", "model", values=["mlp", "cnn", "tree"], ordered=False),
        make_entry("Boolean", "model=mlp,cnn/deep", default=False),
        make_entry("Int", "model=mlp,cnn/deep=True/extra", min_value=1, max_value=4, step=1),
    ]
    names = [entry["config"]["name"] for entry in space]
    rows = [("tree", True, 2), ("mlp", False, 3), ("cnn", True, 4)]
    run = load_legacy_project(tmp_path, space, [dict(zip(names, row, strict=True)) for row in rows])
    assert [list(trial.config) for trial in run.records] == [names[:1], names[:2], names]
    assert len(run.space.conditions) == 2
    assert (run.objective, run.direction, run.best.value) == ("val_acc", "maximize", 2.5)


def test_reader_accepts_additive_steps_that_include_upper_bound(tmp_path):
    space = [
        make_entry("Float", "rate", min_value=0.0, max_value=0.5, step=0.1, sampling=None),
        make_entry("Int", "units", min_value=32, max_value=160, step=32, sampling="log"),
        make_entry("Int", "batch", min_value=2, max_value=64, step=1, sampling="log"),
    ]
    trials = [{"rate": 0.5, "units": 96, "batch": 5}, {"rate": 0.1, "units": 32, "batch": 9}]
    run = load_legacy_project(tmp_path, space, trials)
    assert get_axis_values(run, "rate") == [0, 0.1, 0.2, 0.3, 0.4, 0.5]
    assert get_axis_values(run, "units") == [32, 64, 96, 128, 160]
    assert run.space["batch"].log
