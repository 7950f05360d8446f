import os

import pytest
from hypothesis import HealthCheck, settings

from benchmarks.data import DATA_DIRECTORY
from integration_tests.ray_searches import RAY_ENVIRONMENT
from xbo_plugins._utils.runtime import print_compile_notice

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ.update(RAY_ENVIRONMENT)  # Ray reads it when any test first imports it.
print_compile_notice()  # Here rather than in whichever test first compiles and expects silence.


@pytest.fixture(scope="session")
def data_directory():
    """The directory of public runs and objectives."""
    if not DATA_DIRECTORY.is_dir():
        pytest.skip(f"The public data is not at {DATA_DIRECTORY}; set XBO_DATA to that directory.")
    return DATA_DIRECTORY
