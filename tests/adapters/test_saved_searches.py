"""Public Keras Tuner and SMAC run directories, intact and corrupted."""

import json
import random
import shutil
import subprocess
import sys

import pytest

from xbo_adapters.errors import OptionError, SeveralStudiesError, SourceError, XboError
from xbo_adapters.sources import load

RUNS = {
    "keras_tuner/hyperband-cyp": ({"complete": 92}, "maximize", 0.9119246),
    "keras_tuner/hyperband-dynamic-layers": ({"complete": 72}, "maximize", 0.7420294),
    "keras_tuner/old-autokeras-greedy": ({"complete": 20}, "minimize", 27.730875),
    "smac/v1-mlp": ({"complete": 100}, "minimize", 0.1479821),
    "smac/v1-outlier-conditional": (
        {"complete": 650, "failed": 21, "running": 2},
        "minimize",
        0.0700713,
    ),
    "smac/v2.0-multi-seed": ({"complete": 154}, "minimize", 0.0211503),
    "smac/v2.0-multi-fidelity": ({"complete": 266}, "minimize", 0.0155850),
    "smac/v2.2-multi-objective": ({"complete": 110, "failed": 2}, "minimize", 1036),
    "smac/v2.3-dict-rows": ({"complete": 244, "failed": 2, "running": 252}, "minimize", 0.0361668),
}
MUTATION_COUNT = 80
KERAS_TUNER_RUN, SMAC_RUN = "keras_tuner/hyperband-dynamic-layers", "smac/v2.0-multi-seed"
INVALID_VALUES = [
    None,
    "text",
    -1,
    0,
    0.5,
    1e308,
    10**30,
    float("nan"),
    float("inf"),
    True,
    [],
    {},
    [[1]],
]


def copy_run(data_directory, name, directory):
    return shutil.copytree(data_directory / "runs" / name, directory, copy_function=shutil.copyfile)


@pytest.mark.parametrize("name", RUNS)
def test_load_finds_best_value_of_public_runs(data_directory, name):
    counts, direction, best = RUNS[name]
    run = load(
        data_directory / "runs" / name, objective="model_size" if "objective" in name else None
    )
    assert (run.framework, run.counts, run.direction) == (name.split("/")[0], counts, direction)
    assert run.best.value == pytest.approx(best, abs=1e-7)


def test_load_reads_budgets_and_trial_order(data_directory):
    def get_budgets(name):
        return {trial.budget for trial in load(data_directory / "runs" / name).records}

    assert get_budgets("keras_tuner/hyperband-cyp") == {2, 4, 8, 15}
    assert get_budgets("smac/v1-mlp") == {None}
    assert len(get_budgets("smac/v1-outlier-conditional")) == 3
    assert not load(data_directory / "runs/keras_tuner/old-autokeras-greedy").is_chronological


def test_load_omits_unbuilt_layers(data_directory):
    run = load(data_directory / "runs" / KERAS_TUNER_RUN)
    for trial in run.records:
        built = {f"units_{i}" for i in range(trial.config["num_layers"])}
        assert set(trial.config) == {"activation", "first_units", "num_layers", *built}
    assert not load(data_directory / "runs/keras_tuner/hyperband-cyp").space.conditions


def test_load_reads_directories_without_importing_frameworks(data_directory):
    script = (
        "import sys; from xbo_adapters.sources import load\n"
        "for directory in sys.argv[1:]: load(directory).best\n"
        "assert not {'keras', 'keras_tuner', 'tensorflow', 'smac'} & set(sys.modules)"
    )
    directories = [data_directory / "runs" / name for name in (KERAS_TUNER_RUN, SMAC_RUN)]
    subprocess.run([sys.executable, "-c", script, *directories], check=True)


@pytest.mark.parametrize(
    ("name", "file"), [(KERAS_TUNER_RUN, "oracle.json"), (SMAC_RUN, "runhistory.json")]
)
def test_load_locates_run_from_file_or_ancestor_directory(data_directory, tmp_path, name, file):
    directory = copy_run(data_directory, name, tmp_path / "output" / "first" / "0")
    records = load(directory).records
    for source in (directory / file, tmp_path / "output", tmp_path):
        assert load(source).records == records

    copy_run(data_directory, name, tmp_path / "output" / "second" / "0")
    with pytest.raises(SeveralStudiesError, match="'first/0', 'second/0'"):
        load(tmp_path / "output")
    for study in ("second", "second/0"):
        assert load(tmp_path / "output", study=study).records == records
    with pytest.raises(OptionError, match="no study 'third'"):
        load(tmp_path / "output", study="third")


def test_load_rejects_ambiguous_mix_of_frameworks(data_directory, tmp_path):
    copy_run(data_directory, KERAS_TUNER_RUN, tmp_path / "a")
    copy_run(data_directory, SMAC_RUN, tmp_path / "b")
    with pytest.raises(SeveralStudiesError):
        load(tmp_path)
    assert load(tmp_path, study="a").framework == "keras_tuner"
    with pytest.raises(OptionError, match="mixes frameworks"):
        load(tmp_path, study="b")


@pytest.mark.parametrize(
    ("name", "file"),
    [
        (KERAS_TUNER_RUN, "oracle.json"),
        (KERAS_TUNER_RUN, "trial_0005/trial.json"),
        (SMAC_RUN, "runhistory.json"),
        (SMAC_RUN, "configspace.json"),
        (SMAC_RUN, "scenario.json"),
    ],
)
def test_load_names_truncated_file_and_modifies_nothing(data_directory, tmp_path, name, file):
    directory = copy_run(data_directory, name, tmp_path / "run")
    original = (directory / file).read_bytes().rstrip()
    for length in (0, 1, len(original) // 2, len(original) - 1):
        (directory / file).write_bytes(original[:length])
        before = {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}
        with pytest.raises(SourceError, match=f"{file}' is truncated"):
            load(directory)
        assert before == {
            path: path.is_file() and path.read_bytes() for path in directory.rglob("*")
        }


def mutate_json(content, rng):
    """Return the JSON `content` with one random element deleted or replaced."""
    if not isinstance(content, dict | list) or not content or rng.random() < 0.1:
        return rng.choice(INVALID_VALUES)
    content = content.copy()
    key = rng.choice(list(content) if isinstance(content, dict) else range(len(content)))
    if rng.random() < 0.1:
        del content[key]
    else:
        content[key] = mutate_json(content[key], rng)
    return content


@pytest.mark.parametrize(
    ("name", "file", "section"),
    [
        (KERAS_TUNER_RUN, "oracle.json", "hyperparameters"),
        (KERAS_TUNER_RUN, "trial_0003/trial.json", None),
        (KERAS_TUNER_RUN, "trial_0003/trial.json", "hyperparameters"),
        ("keras_tuner/old-autokeras-greedy", "oracle.json", "hyperparameters"),
        ("smac/v1-mlp", "runhistory.json", None),
        ("smac/v2.2-multi-objective", "runhistory.json", None),
        ("smac/v2.2-multi-objective", "scenario.json", "objectives"),
        ("smac/v2.3-dict-rows", "runhistory.json", "data"),
        (SMAC_RUN, "configspace.json", None),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_load_returns_run_or_raises_xbo_error_for_mutated_file(
    data_directory, tmp_path, name, file, section
):
    directory = copy_run(data_directory, name, tmp_path / "run")
    for trial_directory in sorted(directory.glob("trial_*"))[8:]:
        shutil.rmtree(trial_directory)
    content, rng, error_count = json.loads((directory / file).read_text()), random.Random(0), 0
    for _ in range(MUTATION_COUNT):
        changed = (
            content | {section: mutate_json(content[section], rng)}
            if section
            else mutate_json(content, rng)
        )
        (directory / file).write_text(json.dumps(changed))
        try:
            run = load(directory)
            assert len(run.trials) >= run.best.repeats
        except XboError:
            error_count += 1
    assert error_count
