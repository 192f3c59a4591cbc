"""What a Parquet file holds outside its columns, and values that Python cannot hold."""

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from anaume_batch.readers import parquet
from tests.anaume_batch.in_process import fields_of, records_of, run
from tests.anaume_batch.jobs import read_lines, read_table

TEXT = "雨が[MASK]"


def frame(index):
    return pd.DataFrame({"text": TEXT}, index=index)


@pytest.mark.parametrize(
    ("index", "name"),
    [
        (pd.RangeIndex(1001, 1601, name="id"), "id"),
        (pd.RangeIndex(3, name="id"), "id"),
        (pd.RangeIndex(30, 0, -10, name="id"), "id"),
        (pd.RangeIndex(5, 8), "__index_level_0__"),
        (pd.RangeIndex(0, 6, 2, name="text"), "__index_level_0__"),
        (pd.Index([5, 1, 9], name="id"), "id"),
    ],
)
def test_an_index_is_a_column(tmp_path, index, name):
    frame(index).to_parquet(tmp_path / "in.parquet", row_group_size=250)
    assert fields_of(tmp_path / "in.parquet") == [{"text": TEXT, name: each} for each in index]


def test_a_count_from_zero_or_another_tables_range_is_no_column(tmp_path):
    frame(range(2)).to_parquet(tmp_path / "plain.parquet")
    pq.write_table(pa.Table.from_pandas(frame(pd.RangeIndex(5, 9, name="id"))).slice(2), tmp_path / "slice.parquet")
    assert fields_of(tmp_path / "plain.parquet") == fields_of(tmp_path / "slice.parquet") == [{"text": TEXT}] * 2


def test_every_piece_of_a_split_frame_keeps_its_index(tmp_path):
    (tmp_path / "in/lang=ja").mkdir(parents=True)
    for start in (0, 2):
        frame(range(4)).iloc[start : start + 2].to_parquet(tmp_path / f"in/lang=ja/{start}.parquet")
    assert fields_of(tmp_path / "in") == [{"text": TEXT, "__index_level_0__": n, "lang": "ja"} for n in range(4)]


def test_ids_reach_every_output(model, tmp_path):
    ids, months = [1001, 1002, 1003], pd.period_range("2024-01", periods=3, freq="M")
    pd.DataFrame({"id": ids, "text": TEXT, "month": months}).set_index("id").to_parquet(tmp_path / "in.parquet")
    for suffix in ("jsonl", "csv", "xlsx", "parquet"):
        run(model, tmp_path / "in.parquet", tmp_path / f"out.{suffix}")
    assert [record["input"]["id"] for record in read_lines(tmp_path / "out.jsonl")] == ids
    assert [int(row["id"]) for row in read_table(tmp_path / "out.csv")] == ids
    assert pd.read_excel(tmp_path / "out.xlsx")["id"].tolist() == ids
    assert pd.read_parquet(tmp_path / "out.parquet")[["id", "month"]].to_dict("list") == {"id": ids, "month": [*months]}


def test_a_value_that_python_cannot_hold_spoils_nothing(model, tmp_path):
    days = pa.array([3_000_000, 19_727], "int32").view(pa.date32())
    table = pa.table(
        {
            "text": [TEXT] * 2,
            "day": days,
            "days": pa.ListArray.from_arrays([0, 2, 2], days),
            "more": pa.StructArray.from_arrays([days], ["day"]),
            "map": pa.MapArray.from_arrays([0, 1, 2], ["a", "b"], days),
            "never": pa.array([2**63 - 1, None], pa.timestamp("us", "Asia/Tokyo")),
            "zone": pa.array([0, None], pa.timestamp("ms", "No/Where")),
            "long": pa.array([2**62, None], pa.duration("s")),
            "time": pa.array([1_234_567_891, None], pa.time64("ns")),
            "broken": pa.array([b"a\xff", b"b"]).view(pa.string()),
        }
    )
    pq.write_table(table, tmp_path / "in.parquet")
    far, near = fields_of(tmp_path / "in.parquet")
    assert far == {
        "text": TEXT,
        "day": "10183-09-21",
        "days": ["10183-09-21", "2024-01-05"],
        "more": {"day": "10183-09-21"},
        "map": [["a", "10183-09-21"]],
        "never": "294247-01-10 04:00:54.775807Z",
        "zone": "1970-01-01 00:00:00.000Z",
        "long": f"{2**62} s",
        "time": "00:00:01.234567891",
        "broken": "a\udcff",
    }
    assert (near["day"], near["map"], near["never"], near["broken"]) == ("2024-01-05", [["b", "2024-01-05"]], None, "b")
    run(model, tmp_path / "in.parquet", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet", columns=table.column_names).equals(
        pq.read_table(tmp_path / "in.parquet")
    )
    run(model, tmp_path / "in.parquet", tmp_path / "out.xlsx")
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["B2"].value == "10183-09-21"


@pytest.mark.parametrize("way", ["category", "dictionary", "delta", "list"])
def test_rows_that_share_a_long_value_are_not_decoded_together(tmp_path, monkeypatch, way):
    monkeypatch.setattr(parquet, "_PIECE_BYTES", 3_000_000)
    note = "a" * 1_000_000
    notes = pa.array(["short"] * 300 + [note] * 40)
    column = {"category": notes.dictionary_encode(), "list": pa.ListArray.from_arrays(range(341), notes)}.get(
        way, notes
    )
    encoding = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"} if way == "delta" else {}
    pq.write_table(pa.table({"text": [TEXT] * 340, "note": column}), tmp_path / "in.parquet", **encoding)
    before, peak, long = pa.total_allocated_bytes(), 0, 0
    for record in records_of(tmp_path / "in.parquet"):
        peak = max(peak, pa.total_allocated_bytes() - before)
        long += record.fields["note"] in (note, [note])
    assert (long, peak < 20 * len(note)) == (40, True)


def test_a_row_that_is_too_large_is_one_bad_record(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_MAX_ROW_BYTES", 2_000_000)
    monkeypatch.setattr(parquet, "_PIECE_BYTES", 1_000_000)
    frame(pd.RangeIndex(7, 10, name="id")).assign(note=["a", "b" * 3_000_000, "c"]).to_parquet(tmp_path / "in.parquet")
    first, large, last = records_of(tmp_path / "in.parquet")
    assert (first.fields["id"], large.line, last.line, last.fields["id"]) == (7, 2, 3, 9)
    assert "over 2,000,000 bytes" in large.problem


@pytest.mark.parametrize("columns", [["user", "more", "text", "a.b"], ["text"]])
def test_categories_stay_with_their_rows(tmp_path, columns):
    rows = [{"user": f"u{n}", "more": {"a": n, "b": [n]}, "text": f"{n}{TEXT}", "a.b": "xy"[n % 2]} for n in range(700)]
    table = pd.DataFrame(rows).astype(dict.fromkeys(["user", "text", "a.b"], "category"))[columns]
    table.to_parquet(tmp_path / "in.parquet", row_group_size=300)
    expected = [[(name, row[name]) for name in columns] for row in rows]
    assert [list(each.items()) for each in fields_of(tmp_path / "in.parquet")] == expected
