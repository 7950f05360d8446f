"""Ray Tune: a `ResultGrid`, an `ExperimentAnalysis` or an experiment directory."""

from pathlib import Path
from typing import Any

from xbo_adapters.sources.record import Source, lazy_function

STATE_PATTERN = "experiment_state-*.json"
CONFIG_FILE = "params.json"
RESULT_FILE = "result.json"


def is_experiment_directory(path: Path) -> bool:
    """Return whether `path` contains Ray's state file, or a trial directory."""
    return any(path.glob(STATE_PATTERN)) or any(
        file.with_name(CONFIG_FILE).is_file() for file in path.glob(f"*/{RESULT_FILE}")
    )


def _is_ray_source(source: Any) -> bool:
    if not isinstance(source, Path):
        return any(
            base.__module__.startswith("ray.tune.")
            and base.__name__ in ("ResultGrid", "ExperimentAnalysis")
            for base in type(source).__mro__
        )
    if not source.is_dir():
        return source.match(STATE_PATTERN)
    return is_experiment_directory(source) or any(map(is_experiment_directory, source.glob("*/")))


SOURCE = Source(
    name="ray_tune",
    display_name="Ray Tune",
    description="a Ray Tune ResultGrid or experiment directory",
    detect=_is_ray_source,
    read=lazy_function(f"{__name__}.convert", "read_run"),
    protected_files=(
        STATE_PATTERN,
        "basic-variant-state-*.json",
        "search_gen_state-*.json",
        # These names are common, so they are protected only in a directory that Ray named.
        *(f"*_????-??-??_??-??-??/{name}" for name in (CONFIG_FILE, RESULT_FILE, "progress.csv")),
        "*_????-??-??_??-??-??/error.txt",
    ),
    selects_objective=True,
)
