"""What is copied to a table arrives whole, or the job says that it did not."""

import datetime
import json

import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from tests.anaume_batch.in_process import fields_of, run
from tests.anaume_batch.jobs import read_table

TEXT = "雨が[MASK]"


def json_lines(folder, *records):
    (folder / "in.jsonl").write_text("".join(json.dumps({"text": TEXT} | record) + "\n" for record in records))
    return folder / "in.jsonl"


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_text_comes_back_as_it_was(model, tmp_path, suffix):
    notes = ["a_x005F_b", "_x000D_", "_x0041_x0042_", "a_x005F_b\r\n", "a\0b", "<r>a\r</r>", "a\uffff", "a" * 32_767]
    notes += ["😀" * 20_000] * (suffix != "xlsx")
    run(model, json_lines(tmp_path, *({"note": note} for note in notes)), tmp_path / f"out.{suffix}")
    assert [each["note"] for each in fields_of(tmp_path / f"out.{suffix}")] == notes
    if suffix == "xlsx":
        assert pd.read_excel(tmp_path / "out.xlsx")["note"].tolist()[:3] == notes[:3]


def test_a_workbook_reports_each_text_that_it_cuts(model, tmp_path):
    long = "😀" * 16_384
    source = json_lines(tmp_path, {}, {"note": long}, {"text": f"{TEXT}{' ' * 17_000}{TEXT}"}, {"text": long})
    assert "line 2: A workbook's cell holds 32,767 characters" in run(model, source, tmp_path / "out.xlsx", code=4)
    whole, copied, answer, bad = pd.read_excel(tmp_path / "out.xlsx", keep_default_na=False).to_dict("records")
    assert (whole["error"], copied["note"], copied["label_1"]) == ("", f"{long[:-1]}…", whole["label_1"])
    assert (copied["code"], answer["code"], bad["code"]) == ("limit_exceeded", "limit_exceeded", "invalid_request")
    for row, name in ((copied, "note"), (answer, "sequence"), (bad, "text")):
        assert f"the text in '{name}' is cut short" in row["error"]


def test_no_number_of_json_is_rounded(model, tmp_path):
    numbers = {"long": "12345678901234567890.123", "huge": "1e999", "tiny": "1e-999", "minus": "-Infinity"}
    numbers |= {"plain": "0.30000000000000004", "list": "[0.1234567890123456789012]"}
    line = "".join(f', "{name}": {number}' for name, number in numbers.items())
    (source := tmp_path / "in.jsonl").write_text(f'{{"text": "[MASK]"{line}}}')
    for suffix in ("csv", "xlsx", "parquet"):
        run(model, source, tmp_path / f"out.{suffix}")
    (row,), (cells,) = read_table(tmp_path / "out.csv"), fields_of(tmp_path / "out.xlsx")
    assert {name: row[name].lstrip("'") for name in numbers} == {name: cells[name] for name in numbers} == numbers
    (typed,) = pq.read_table(tmp_path / "out.parquet", columns=[*numbers]).to_pylist()
    assert typed == numbers | {"plain": 0.1 + 0.2, "minus": float("-inf")}


def test_a_workbooks_values_reach_every_table(model, tmp_path):
    day = datetime.datetime(2024, 1, 5)
    noon = day.replace(hour=12)
    columns = {
        "price": ("#,##0", 1234.5678, 2),
        "count": ('0"件"', 3, None),
        "id": ("000", 7, 1234),
        "day": ("m/d", day, None),
        "at": ("m/d", day, noon),
        "done": ("General", True, False),
    }
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["text", TEXT, TEXT])
        for column, (name, (code, *values)) in enumerate(columns.items(), 1):
            sheet.write_column(0, column, [name, *values], book.add_format({"num_format": code}))
    for suffix in ("csv", "xlsx", "parquet"):
        run(model, tmp_path / "in.xlsx", tmp_path / f"out.{suffix}")
    assert [[row[name] for name in columns] for row in read_table(tmp_path / "out.csv")] == [
        ["1234.5678", "3", "007", "2024-01-05", "2024-01-05", "TRUE"],
        ["2", "", "1234", "", "2024-01-05 12:00:00", "FALSE"],
    ]
    expected = {name: values for name, (_, *values) in columns.items()}
    found = pq.read_table(tmp_path / "out.parquet", columns=[*columns]).to_pydict()
    assert found == expected | {"id": ["007", "1234"], "day": [day.date(), None]}
    found = openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_cols(2, 1 + len(columns))
    assert {name.value: (a.number_format, a.value, b.value) for name, a, b in found} == columns
