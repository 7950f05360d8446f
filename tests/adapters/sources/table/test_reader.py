import math
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from xbo_adapters.errors import OptionError, SourceError, XboError
from xbo_adapters.sources import load


def load_table(source, **options):
    return load(source, objective="strength", direction="maximize", **options)


def assert_same_trials(run, expected):
    tables = [
        frame.rename(columns=str.lower).sort_index(axis=1)
        for frame in (run.trials, expected.trials)
    ]
    pd.testing.assert_frame_equal(*tables)


def to_csv(table, **options):
    return table.to_csv(index=False, lineterminator="\n", **options)


def save_table(table, path):
    writers = {".csv": table.to_csv, ".parquet": table.to_parquet, ".xlsx": table.to_excel}
    writers[path.suffix](path)
    return path


TEXT_VARIANTS = {
    "tabs": lambda table: to_csv(table, sep="\t"),
    "semicolons and decimal commas": lambda table: to_csv(table, sep=";", decimal=","),
    "quoted decimal commas": lambda table: to_csv(table, decimal=","),
    "byte-order mark and Windows line ends": lambda table: (
        "\ufeff" + to_csv(table).replace("\n", "\r\n")
    ),
    "spaces": lambda table: to_csv(table).replace(",", " , "),
    "capitals": lambda table: to_csv(table.rename(columns=str.upper)).replace("True", "TRUE"),
    "empty rows": lambda table: to_csv(table).replace("\n", "\n\n,,,,,,\n"),
    "a title": lambda table: "Weld trials, week 12\nExported,2024-03-01\n\n" + to_csv(table),
    "a title as wide as the table": lambda table: (
        "Set,Set,Set,Set,Set,Set,Measured\n" + to_csv(table)
    ),
    "a separator line": lambda table: "sep=;\n" + to_csv(table, sep=";"),
    "units": lambda table: to_csv(table).replace("\n", "\nA,ms,l/s,,l/min,,MPa\n", 1),
    "a summary": lambda table: to_csv(table) + "Average,200,0.1,,1,,9999\nChecked by Kim\n",
    "two concatenated files": lambda table: to_csv(table[:20]) + to_csv(table[20:]),
    "NA for empty cells": lambda table: to_csv(table, na_rep="NA"),
    "percentages": lambda table: to_csv(table.assign(strength=table["strength"].astype(str) + "%")),
    "truncated last row": lambda table: to_csv(table) + "101.5,5",
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_text_variants_match_clean_table(welds, tmp_path, variant):
    path = tmp_path / "welds.csv"
    path.write_bytes(TEXT_VARIANTS[variant](welds).encode())
    assert_same_trials(load_table(path), load_table(welds))


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_file_formats_match_frame_and_are_not_modified(welds, tmp_path, suffix):
    path = save_table(welds, tmp_path / f"welds{suffix}")
    original = path.read_bytes()
    assert_same_trials(load_table(path), load_table(welds))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [original]


def test_workbook_requires_sheet_among_several_tables(welds, tmp_path):
    path = tmp_path / "welds.xlsx"
    with pd.ExcelWriter(path) as workbook:
        pd.DataFrame({"Read me": ["Trials are on the next sheet"]}).to_excel(workbook, index=False)
        welds.to_excel(workbook, sheet_name="May", startrow=3, startcol=2, index=False)
    assert_same_trials(load_table(path), load_table(welds))
    with pd.ExcelWriter(path, mode="a") as workbook:
        welds[:20].to_excel(workbook, sheet_name="June")
    with pytest.raises(OptionError, match=r"'May', 'June'.*study="):
        load_table(path)
    assert len(load_table(path, study="June").records) == 20


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x;strength\n1.500;0,5\n2.250;0,7\n", [1500, 2250]),
        ("x;strength\n1,500;0,5\n2,250;0,7\n", [1.5, 2.25]),
        ('x,strength\n"1,500",0.5\n"2,250",0.7\n', [1500, 2250]),
        ('x,strength\n"64,32",0.5\n"128,64",0.7\n', ["64,32", "128,64"]),
        ("x,strength\n−1.5,0.5\n(2.5),0.7\n", [-1.5, -2.5]),
        ("x,strength,notes\n1,0.5,a\n2,0.7\n", [1, 2]),
        ("Welds, week 3\nx,strength,loss\n1,0.5,1\n2,0.7,1\n", [1, 2]),
        ("x,a,b,strength\np,1,,0.5\nq,,2,0.7\nq,,,\n", ["p", "q", "q"]),
        ("x,strength\nNone,0.5\n5,0.7\n", ["None", 5]),
        ("x,strength\nmax,0.5\nmean,0.7\n", ["max", "mean"]),
    ],
)
def test_cells_parse_to_expected_values(tmp_path, text, expected):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    assert [trial.config["x"] for trial in load_table(tmp_path / "t.csv").records] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"x;strength\n1,500;5\n2,250;7\n", "point or a comma"),
        (b"x,strength\n1,0.5\n2,0,7\n", "Row 3 has 3 cells"),
        ("µ,strength\n1,0.5\n".encode("cp1252"), "not UTF-8"),
        (b'x,strength\n"1,0.5\n2,0.7\n', "quotation marks"),
        (b"1,0.5\n2,0.7\n", "no header"),
        (b"", "no header"),
    ],
)
def test_malformed_file_error_names_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(SourceError, match=message):
        load_table(tmp_path / "t.csv")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_corrupted_file_loads_or_raises_library_error(welds, tmp_path, suffix):
    path = save_table(welds[:15], tmp_path / f"welds{suffix}")
    content = np.frombuffer(path.read_bytes(), np.uint8)
    rng = np.random.default_rng(0)
    success_count = 0
    for attempt in range(80):
        corrupted = content[: rng.integers(len(content))] if attempt % 4 == 0 else content.copy()
        if attempt % 4:
            offsets = rng.integers(len(content), size=rng.integers(1, 6))
            corrupted[offsets] = rng.choice(content, len(offsets))
        path.write_bytes(corrupted.tobytes())
        with suppress(XboError):
            run = load_table(path)
            success_count += math.isfinite(run.best.value) and len(run.trials) > 0
    assert 0 < success_count < 80


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_option_decodes_text(welds, tmp_path, encoding):
    welds = welds.rename(columns={"current": "µ"})
    (tmp_path / "t.csv").write_text(to_csv(welds), encoding=encoding)
    with pytest.raises(SourceError, match="encoding="):
        load_table(tmp_path / "t.csv")
    assert_same_trials(load_table(tmp_path / "t.csv", encoding=encoding), load_table(welds))


def test_failed_row_without_numbers_is_a_trial(tmp_path):
    text = "solver,x,y,strength\na,1,5,0.5\nb,2,7,0.7\nc,,,out of memory\na,3,6,0.6\nb,4,9,0.8\n"
    (tmp_path / "t.csv").write_text(text)
    assert load_table(tmp_path / "t.csv").counts == {"complete": 4, "failed": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,strength,,x,strength\n1,0.5,,1,0.6\n2,0.7,,2,0.9\n", "several tables"),
        ("x,strength\n1,0.5\n2,0.7\n\nLarge\nx,strength\n1,0.6\n2,0.9\n", "several tables"),
        ("x,strength\n1,0.5\n2,0.7\n\ny,strength\n1,0.6\n2,0.9\n", "several tables"),
        ("x,y,gas,strength\n1,2,on,0.5\n2,3,off,0.7\n4,on,0.6\n", "Row 4 has 3 cells"),
    ],
)
def test_rows_of_different_tables_are_rejected(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(SourceError, match=message):
        load_table(tmp_path / "t.csv")
