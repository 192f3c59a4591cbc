"""Workbooks and Parquet, in and out."""

import datetime
import decimal
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from tests.anaume_batch.jobs import killed_at_change, parse_lines, read_lines, read_table, saved_parts

TEXT = "雨が[MASK]"
DAY = datetime.datetime(2024, 1, 5)


def workbook(path, sheets, **options):
    """With shared strings, as Excel writes it. A cell is a value, or a value and its number format."""
    with xlsxwriter.Workbook(path, {"strings_to_formulas": False} | options) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    value, code = cell if isinstance(cell, tuple) else (cell, "General")
                    sheet.write(row, column, value, book.add_format({"num_format": code}))
    return path


def cells_of(path):
    header, *rows = openpyxl.load_workbook(path).active.iter_rows()
    return [{name.value: cell for name, cell in zip(header, row, strict=True)} for row in rows]


@pytest.mark.parametrize("date_1904", [False, True])
def test_cells_are_read_as_values_and_written_back_as_they_were(batch, tmp_path, date_1904):
    rows = [
        ["Text"],
        ["調査票", None, (DAY, "yyyy/m/d")],
        [],
        [None, "ID", "受付日", "Text", "Top K", "done"],
        [None, (7, "000"), (DAY, "yyyy/m/d"), TEXT, (2, '0"件"'), True, "a_x1920_note\r\nto the right"],
        [],
        [None, "007", (DAY, 57), TEXT],
        [None, 4901234567890, (DAY, 14), None],
    ]
    source = workbook(tmp_path / "in.xlsx", {"表紙": [["集計"]], "回答": rows, "空": []}, date_1904=date_1904)
    log = batch(source, tmp_path / "out.jsonl", code=4).stderr
    assert "the sheet '回答' is read, and ['表紙'] left out, and the header is on row 4" in log
    first, second, third = read_lines(tmp_path / "out.jsonl")
    own = {"ID": "007", "受付日": "2024-01-05", "Text": TEXT, "Top K": "2", "done": "TRUE"}
    assert (first["line"], first["input"], len(first["labels"])) == (
        5,
        own | {"column_7": "a_x1920_note\r\nto the right"},
        2,
    )
    assert (second["input"]["ID"], second["input"]["受付日"], len(second["labels"])) == ("007", "2024-01-05", 5)
    assert (third["line"], third["input"]["ID"], third["error"]) == (8, "4901234567890", "'text' is blank.")
    batch(source, tmp_path / "out.xlsx", code=4)
    one, two, three = cells_of(tmp_path / "out.xlsx")
    assert [(row["ID"].value, row["ID"].number_format) for row in (one, two)] == [(7, "000"), ("007", "General")]
    assert (one["受付日"].value, one["受付日"].number_format, three["受付日"].value) == (DAY, "yyyy/m/d", DAY)
    assert (one["done"].value, two["受付日"].style_id != one["done"].style_id) == (True, True)
    assert one["score_1"].value == pytest.approx(first["masks"][0]["candidates"][0]["score"], rel=1e-3)
    assert one["score_1"].number_format == "General"
    assert (one["label_1"].value, three["error"].value) == (first["labels"][0], "'text' is blank.")


def test_no_cell_is_written_as_a_formula_or_as_markup(batch, tmp_path):
    notes = ["=1+1", "{=A1}", "+81", "@x", "http://a.test/", "<r><t>a</t></r>", "<r>&</r>", "#N/A", "1e5", " a "]
    pd.DataFrame({"text": f"={TEXT}", "=name": notes}).to_json(tmp_path / "in.jsonl", orient="records", lines=True)
    batch(tmp_path / "in.jsonl", tmp_path / "out.xlsx")
    rows = cells_of(tmp_path / "out.xlsx")
    assert [(row["=name"].value, row["=name"].data_type) for row in rows] == [(note, "s") for note in notes]
    assert b"</f>" not in zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/worksheets/sheet1.xml")


def test_sheets_are_chosen_by_flag_and_never_guessed(batch, tmp_path):
    source = workbook(tmp_path / "in", {"2": [["text"], [f"a{TEXT}"]], "Ｂ": [["text"], [TEXT]], "c": [[1, TEXT]]})
    assert "on the sheets ['2', 'Ｂ']. Choose one with --sheet" in batch(source, "-", code=1).stderr
    assert f'"a{TEXT}"' in batch(source, "-", "--sheet", "2").stdout
    assert f'{{"text":"{TEXT}"}}' in batch(source, "-", "--sheet", "b").stdout
    assert '"column_1":"1"' in batch(source, "-", "--sheet", "3", "--text-column", "2").stdout
    assert "Its sheets are ['2', 'Ｂ', 'c']" in batch(source, "-", "--sheet", "d", code=1).stderr
    assert f"'c' starts with ['1', '{TEXT}']" in batch(source, "-", "--sheet", "c", code=1).stderr
    assert "--sheet is for an .xlsx" in batch("-", "-", "--sheet", "c", input=TEXT, code=1).stderr


def test_a_formula_gives_its_saved_result_or_an_error(batch, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "saved.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "text")
        sheet.write_formula("A2", '="雨が"&"[MASK]"', None, TEXT)
    assert TEXT in batch(tmp_path / "saved.xlsx", "-").stdout
    frame = pd.DataFrame({"text": ["=B2", "#N/A", "雨"], "helper": "=LEN(A2)"})
    frame.to_excel(tmp_path / "unsaved.xlsx", index=False, engine="openpyxl")
    unsaved, failed, good = parse_lines(batch(tmp_path / "unsaved.xlsx", "-", "--task", "score", code=4).stdout)
    assert "A2 has a formula whose result was not saved" in unsaved["error"]
    assert (failed["error"], good["input"]["helper"], len(good["tokens"])) == (
        "A3 holds the error #N/A.",
        "=LEN(A2)",
        1,
    )
    frame.to_excel(tmp_path / "zero.xlsx", index=False, engine="xlsxwriter")
    assert "A2 has a formula that gave 0" in batch(tmp_path / "zero.xlsx", "-", "--task", "score", code=4).stderr


def test_a_partitioned_dataset_keeps_its_columns_categories_and_far_dates(batch, tmp_path):
    for top_k in (1, 2):
        (folder := tmp_path / f"in/lang=ja%2FJP/top_k={top_k}").mkdir(parents=True)
        kinds = pa.DictionaryArray.from_arrays(pa.array(range(100), "int8"), [f"{top_k}-{each}" for each in range(100)])
        table = pa.table({"text": [TEXT] * 100, "kind": kinds, "until": [datetime.datetime(9999, 12, 31)] * 100})
        pq.write_table(table, folder / "part.parquet", use_deprecated_int96_timestamps=True)
    batch(tmp_path / "in", tmp_path / "out.parquet")
    last = pq.read_table(tmp_path / "out.parquet").to_pylist()[-1]
    assert (last["lang"], last["kind"], last["until"].year, len(last["labels"])) == ("ja/JP", "2-99", 9999, 2)
    (tmp_path / "in/_delta_log").mkdir()
    (tmp_path / "in/_delta_log/0.json").touch()
    assert "is a Delta table" in batch(tmp_path / "in", "-", code=1).stderr


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_a_file_that_is_cut_short_is_named(batch, tmp_path, suffix):
    source, frame = tmp_path / f"in{suffix}", pd.DataFrame({"text": [TEXT]})
    (frame.to_excel if suffix == ".xlsx" else frame.to_parquet)(source)
    source.write_bytes(source.read_bytes()[:-50])
    assert f"{source} cannot be read as" in batch(source, "-", code=1).stderr


def test_parquet_columns_keep_their_types_and_values(batch, tmp_path):
    table = pa.table(
        {
            "Text": pa.array(["雨が海", None, "雨が海"], pa.large_string()),
            "span": [[2, 3], None, [0, 1]],
            "top_k": [2.0, None, float("nan")],
            "id": pa.array([2**64 - 1, 0, None], pa.uint64()),
            "at": pa.array([1_700_000_000_123_456_789, None, 0], pa.timestamp("ns", "Asia/Tokyo")),
            "price": [decimal.Decimal("1.10"), None, decimal.Decimal("0.00")],
            "more": [{"day": DAY.date(), "blob": b"\xff"}, None, {}],
            "model": ["mine"] * 3,
        }
    )
    (tmp_path / "in").mkdir()
    pq.write_table(table, tmp_path / "in/a.parquet", row_group_size=2)
    pq.write_metadata(table.schema, tmp_path / "in/_metadata")
    batch(tmp_path / "in", tmp_path / "out.parquet", code=4)
    batch(tmp_path / "in", tmp_path / "out.jsonl", code=4)
    out, records = pq.read_table(tmp_path / "out.parquet"), read_lines(tmp_path / "out.jsonl")
    assert out.select(table.column_names).drop_columns("top_k").equals(table.drop_columns("top_k"))
    assert out["labels"].to_pylist() == [record.get("labels") for record in records]
    assert [len(labels or []) for labels in out["labels"].to_pylist()] == [2, 0, 5]
    assert out["anaume_model"].to_pylist() == ["ipadic:1", None, "ipadic:1"]
    assert out["masks"][0][0]["candidates"][0]["sequence"].as_py().startswith("雨が")
    shown = records[0]["input"]
    assert (shown["at"], shown["price"]) == ("2023-11-15 07:13:20.123456789+0900", "1.10")
    assert "its columns are ['Text', 'span'" in batch(tmp_path / "in", "-", "--text-column", "文", code=1).stderr


@pytest.mark.parametrize(("task", "column"), [("score", "perplexity"), ("rank", "ranking"), ("correct", "corrections")])
def test_json_fields_get_the_narrowest_type_that_loses_nothing(batch, tmp_path, task, column):
    text = '"texts": ["雨", "海"]' if task == "rank" else '"text": "雨が海"'
    lines = [f'{{{text}, "a": 1, "b": 1, "c": 1, "d": {2**60}}}', f'{{{text}, "b": 0.5, "c": "x", "d": 0.5}}', "{"]
    batch("-", tmp_path / "out.parquet", "--task", task, "--format", "jsonl", input="\n".join(lines), code=4)
    out = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert repr([out[name][:2] for name in "abcd"]) == repr([[1, None], [1.0, 0.5], ["1", "x"], [str(2**60), "0.5"]])
    assert ([each is None for each in out[column]], out["raw"]) == ([False, False, True], [None, None, "{"])


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_a_killed_job_resumes_and_a_finished_one_is_recognized(batch, unbroken, tmp_path, suffix):
    frame, source, output = (
        pd.read_json(unbroken(600)[0], lines=True),
        tmp_path / f"in{suffix}",
        tmp_path / f"o{suffix}",
    )
    (frame.to_excel if suffix == ".xlsx" else frame.to_parquet)(source, index=False)
    batch(source, output, env=killed_at_change(tmp_path / "patch", 3), code=-9)
    assert (len(saved_parts(output)), output.exists()) == (1, False)
    assert "Earlier runs did 500." in batch(source, output, code=4).stderr
    assert "Earlier runs did 600." in batch(source, output, code=4).stderr
    found = pd.read_excel(output) if suffix == ".xlsx" else pd.read_parquet(output)
    assert found["id"].tolist() == [*range(600)]
    assert found["error"].notna().tolist() == ["error" in record for record in unbroken(600)[1]]
    batch(output, tmp_path / "again.csv", code=4)
    assert [row["text"] for row in read_table(tmp_path / "again.csv")] == frame["text"].tolist()
