"""The cost of startup and of rejecting an oversized search: `python -m benchmarks.startup`."""

import argparse
import resource
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.release import install_versions
from benchmarks.surface import TABLE_OPTIONS, run_process
from benchmarks.surface_searches import SyntheticSearch
from benchmarks.tables import print_table
from xbo_adapters.errors import MAX_HYPERPARAMETERS, MAX_TRIALS

DEPENDENCIES = "import gc; gc.disable(); import ConfigSpace, numba, pandas, typer; gc.freeze()"
EXPLAIN_ARGUMENTS = ("-m", "xbo_plugins", "explain")
REPEAT_COUNT = 3
MEMORY_LIMIT_GIGABYTES = 2


def measure_fastest(*arguments, **options):
    return min(run_process(*arguments, **options) for _ in range(REPEAT_COUNT))


def limit_memory():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_GIGABYTES << 30,) * 2)


def measure_rejection(path, row_count, column_count):
    with path.open("w") as file:
        print(*(f"x{column}" for column in range(column_count)), "loss", sep=",", file=file)
        for row in range(row_count):
            file.write(f"{row * 7919 % 1009 / 1009:.3f}," * column_count + f"{row % 97}\n")
    flags = [f"--{name}={value}" for name, value in TABLE_OPTIONS.items()]
    return run_process(*EXPLAIN_ARGUMENTS, path, *flags, expected_status=1, preexec_fn=limit_memory)


def iter_costs(directory, has_limits):
    release, current = install_versions(directory)
    yield "`import xbo_plugins`", measure_fastest("-c", "import xbo_plugins", **current)
    yield "Importing the dependencies of `xbo explain`", measure_fastest("-c", DEPENDENCIES)
    path = directory / "search.db"
    SyntheticSearch(100, 12, "flat", seed=100).create_study(f"sqlite:///{path}")
    # The versions alternate, so that both meet the same load. Each one's first run may compile.
    runs = [
        [run_process(*EXPLAIN_ARGUMENTS, path, **version) for version in (release, current)]
        for _ in range(REPEAT_COUNT + 1)
    ]
    before, after = map(min, zip(*runs, strict=True))
    yield "`xbo explain`, 100 trials of 12 hyperparameters, release 0.1", before
    yield f"The same in this version ({before[0] / after[0]:.1f}×)", after
    environment = current["env"] | {"NUMBA_CACHE_DIR": str(directory / "numba")}
    yield (
        "The same with nothing compiled yet",
        run_process(*EXPLAIN_ARGUMENTS, path, cwd=current["cwd"], env=environment),
    )
    if not has_limits:
        return
    for row_count, column_count in ((10 * MAX_TRIALS, 12), (1000, 10 * MAX_HYPERPARAMETERS)):
        size_text = f"{row_count:,} trials of {column_count:,}"
        label = f"Refusing {size_text}, under a {MEMORY_LIMIT_GIGABYTES} GB cap"
        yield label, measure_rejection(directory / "large.csv", row_count, column_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limits", action="store_true", help="also refuse oversized searches")
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        rows = (
            [step, f"{seconds:.2f}", f"{peak:.0f}"]
            for step, (seconds, peak) in iter_costs(Path(directory), options.limits)
        )
        print_table(["A new process", "CPU seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main()
