"""Installed copies of this checkout and of release 0.1, to compare them in new processes."""

import compileall
import io
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

RELEASE_COMMIT = "911ddc6"
REPOSITORY = Path(__file__).parents[1]
SOURCE_DIRECTORIES = ("xbo_plugins", "adapters")


def install_versions(directory):
    """Copy both versions into `directory`, with bytecode, as an installer would.

    Returns:
        The `subprocess` options that select the release, and those that select this checkout.
    """
    release, current = directory / "release", directory / "current"
    command = ["git", "-C", REPOSITORY, "archive", RELEASE_COMMIT, *SOURCE_DIRECTORIES]
    archive = subprocess.run(command, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(release, filter="data")
    for name in SOURCE_DIRECTORIES:
        shutil.copytree(REPOSITORY / name, current / name)
    options = []
    for root in (release, current):
        compileall.compile_dir(root, quiet=1)
        paths = os.pathsep.join(map(str, (root, root / "adapters")))
        variables = {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        options.append({"cwd": root, "env": os.environ | variables})
    return options
