"""The layouts of SMAC 0.x and of ConfigSpace before 1.0."""

import json

import pytest
from ConfigSpace import ConfigurationSpace

from xbo_adapters.errors import SourceError
from xbo_adapters.sources import load

CONFIGS = {
    "1": {"kernel": "rbf", "gamma": 0.25, "size": 16, "shift": -3.0, "seed": 7},
    "2": {"kernel": "linear", "gamma": None, "size": 48, "shift": 2.0, "seed": 7},
}
SPACE = {
    "hyperparameters": [
        {
            "name": "kernel",
            "type": "categorical",
            "choices": ["linear", "rbf"],
            "default": "rbf",
            "probabilities": [0.3, 0.7],
        },
        {
            "name": "gamma",
            "type": "uniform_float",
            "log": True,
            "lower": 0.01,
            "upper": 1.0,
            "default": 0.1,
            "q": None,
        },
        {
            "name": "size",
            "type": "uniform_int",
            "log": False,
            "lower": 16,
            "upper": 64,
            "default": 32,
            "q": 16,
        },
        {
            "name": "shift",
            "type": "normal_float",
            "log": False,
            "mu": 0,
            "sigma": 2,
            "default": 0.0,
        },
        {"name": "seed", "type": "unparametrized", "value": 7},
    ],
    "conditions": [{"child": "gamma", "parent": "kernel", "type": "EQ", "value": "rbf"}],
    "forbiddens": [],
    "json_format_version": 0.2,
}
NEW_PCS = """kernel categorical {linear, rbf} [rbf]
gamma real [0.01, 1.0] [0.1]log
gamma | kernel == rbf
"""
OLD_PCS = """kernel {linear, rbf} [rbf]
gamma [0.01, 1.0] [0.1]l
gamma | kernel in {rbf}
"""


def save_history(directory, configs, statuses=("SUCCESS", "SUCCESS")):
    """Rows as before 0.12: no budget, and no start or end time."""
    rows = [
        [[index % 2 + 1, None, 0], [index + 0.5, 1.0, {"__enum__": f"StatusType.{status}"}, {}]]
        for index, status in enumerate(statuses)
    ]
    (directory / "runhistory.json").write_text(json.dumps({"data": rows, "configs": configs}))


@pytest.mark.filterwarnings("error")
def test_reader_upgrades_legacy_json(tmp_path):
    statuses = ("SUCCESS", "DONOTADVANCE", "CAPPED", "MEMOUT", "TIMEOUT", "ABORT", "STOP")
    save_history(tmp_path, CONFIGS, statuses)
    (tmp_path / "configspace.json").write_text(json.dumps(SPACE))
    (tmp_path / "scenario.txt").write_text("run_obj = runtime\r\ncutoff = 5\r\n")
    run = load(tmp_path)
    assert run.counts == {"complete": 2, "pruned": 1, "failed": 3, "running": 1}
    assert (run.objective, run.best.value, run.best.config) == ("runtime", 0.5, CONFIGS["1"])
    assert "gamma" not in run.records[1].config
    assert run.defaults == {"kernel": "rbf", "gamma": 0.1, "size": 32, "shift": 0, "seed": 7}
    size = run.encoding.axes[run.encoding.get_column("size")]
    assert size.decode(size.build_grid(10)) == [16, 32, 48, 64]
    assert (run.space["shift"].lower, run.space["shift"].upper) == (-3, 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", [NEW_PCS, OLD_PCS])
def test_reader_parses_pcs_space(tmp_path, text):
    save_history(tmp_path, {"1": {"kernel": "rbf", "gamma": 0.25}, "2": {"kernel": "linear"}})
    (tmp_path / "configspace.pcs").write_text(text)
    space = load(tmp_path).space
    assert space["gamma"].log
    assert [parent.name for parent in space.parents_of["gamma"]] == ["kernel"]


def test_reader_requires_space_if_none_is_saved(tmp_path):
    save_history(tmp_path, {"1": {"x": 0.25}, "2": {"x": 0.5}})
    with pytest.raises(SourceError, match="space="):
        load(tmp_path)
    run = load(tmp_path / "runhistory.json", space=ConfigurationSpace({"x": (0.0, 1.0)}))
    assert run.best.config == {"x": 0.25}
