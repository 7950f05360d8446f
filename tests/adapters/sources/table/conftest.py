import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def welds():
    """A table of welding experiments, with every type of hyperparameter and one condition."""
    rng = np.random.default_rng(0)
    row_count = 40
    gas = rng.choice(["argon", "None", "NA", "null"], row_count)
    return pd.DataFrame(
        {
            "current": rng.uniform(80, 220, row_count).round(2),
            "dwell_time": rng.integers(1, 9, row_count) * 50,
            "leak rate": 10 ** rng.uniform(-6, -2, row_count),
            "gas": gas,
            "flow": np.where(gas == "argon", rng.choice([0.5, 1.0, 1.5], row_count), np.nan),
            "pulsed": rng.random(row_count) < 0.5,
            "strength": rng.uniform(300, 500, row_count).round(1),
        }
    )
