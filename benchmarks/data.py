"""Where the public data that tests and benchmarks use is kept."""

import os
from pathlib import Path

DATA_DIRECTORY = Path(os.environ.get("XBO_DATA", Path(__file__).parents[2] / "shared" / "data"))
CACHE_DIRECTORY = Path(__file__).parent / ".cache"
