"""Encoding of configurations in every supported input type."""

import numpy as np
import pandas as pd
import pytest
from ConfigSpace import ConfigurationSpace

from xbo_adapters.errors import OptionError
from xbo_adapters.space.encoding import Encoding
from xbo_plugins.search.problem import encode_configs

ENCODING = Encoding(
    ConfigurationSpace({"depth": [None, 2, "auto"], "layers": [(8,), (8, 4)], "n": (1, 9)})
)
CONFIGS = [{"depth": None, "layers": (8, 4), "n": 3}, {"depth": 2}, {"layers": (8,), "n": 9}, {}]


@pytest.mark.parametrize(
    "convert", [list, iter, lambda rows: pd.DataFrame(rows, dtype=object).assign(loss=1.0)]
)
def test_encode_configs_preserves_values_and_omissions(convert):
    assert ENCODING.decode(encode_configs(convert(CONFIGS), ENCODING)) == CONFIGS


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("convert", [dict, lambda row: pd.Series(row, dtype=object)])
def test_encode_configs_returns_one_row_for_one_config(convert, config):
    assert ENCODING.decode(encode_configs(convert(config), ENCODING)) == [config]


@pytest.mark.parametrize("missing_value", [None, np.nan, pd.NA])
def test_encode_configs_omits_missing_values(missing_value):
    assert ENCODING.decode(encode_configs({"depth": 2, "n": missing_value}, ENCODING)) == [
        {"depth": 2}
    ]


def test_encode_configs_accepts_empty_list():
    assert encode_configs([], ENCODING).shape == (0, 3)


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        ({"m": 3}, "no hyperparameter 'm'"),
        (pd.DataFrame({"n": [3], "m": [3]}), "no hyperparameter 'm'"),
        ({"n": 10}, "'n' cannot be 10"),
        ({"n": "3"}, "'n' cannot be '3'"),
        (3, "a mapping"),
        ("n", "a mapping"),
    ],
)
def test_encode_configs_rejects_invalid_configs(configs, message):
    with pytest.raises(OptionError, match=message):
        encode_configs(configs, ENCODING)
