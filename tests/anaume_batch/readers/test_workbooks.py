"""Workbooks as programs other than Excel write them, and those that unpack to far more than their size."""

import re
import tracemalloc
import zipfile

import openpyxl
import pytest
import xlsxwriter

from anaume_batch.errors import BatchError
from anaume_batch.readers import workbooks
from anaume_batch.readers.lines import MAX_RECORD_CHARS
from tests.anaume_batch.in_process import fields_of, records_of

TEXT = "雨が[MASK]"
SHEET, TEXTS = "xl/worksheets/sheet1.xml", "xl/sharedStrings.xml"


def workbook(path, notes, **options):
    with xlsxwriter.Workbook(path, options) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["text", *[TEXT] * len(notes)])
        sheet.write_column(0, 1, ["note", *notes], book.add_format({"num_format": "000"}))
    return path


def edited(path, edit):
    """`edit` gets each part's name and text, and returns the new text, or None to leave the part out."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: edit(name, archive.read(name).decode()) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, text in parts.items():
            if text is not None:
                archive.writestr(name, text)
    return path


def strict(_, text):
    text = text.replace("schemas.openxmlformats.org/spreadsheetml/2006", "purl.oclc.org/ooxml/spreadsheetml")
    return text.replace("schemas.openxmlformats.org/officeDocument/2006", "purl.oclc.org/ooxml/officeDocument")


def prefixed(name, text):
    return re.sub(r"<(/?)(?=\w)", r"<\1x:", text).replace("xmlns=", "xmlns:x=") if name in (SHEET, TEXTS) else text


@pytest.mark.parametrize(
    ("edit", "note"),
    [
        (strict, "007"),
        (prefixed, "007"),
        (lambda _, text: re.sub(r' r="\w+"', "", text), "007"),
        (lambda _, text: text.replace("><", ">\n  <"), "007"),
        (lambda _, text: text.replace('Target="worksheets', 'Target="/xl/Worksheets'), "007"),
        (lambda _, text: text.replace('s="1"', 's=""'), "7"),
        (lambda _, text: text.replace('s="1"', 's="99"'), "7"),
        (lambda name, text: None if name == "xl/styles.xml" else text, "7"),
    ],
    ids=["strict", "prefixes", "no places", "indented", "other paths", "empty style", "unknown style", "no styles"],
)
def test_any_programs_workbook_is_read(tmp_path, edit, note):
    (record,) = records_of(edited(workbook(tmp_path / "in.xlsx", [7]), edit))
    assert (record.line, record.fields) == (2, {"text": TEXT, "note": note})


@pytest.mark.parametrize(
    ("cell", "note"),
    [
        ("><v>1E+999</v>", "1E+999"),
        ("><v>NaN</v>", "NaN"),
        ("><v>12345678901234567890</v>", "12345678901234567890"),
        (' t="b"><v>false</v>', "FALSE"),
        (' t="d"><v>2024-01-05</v>', "2024-01-05"),
        (' t="d"><v>2024-01-05T13:29:59.99999999997</v>', "2024-01-05 13:30:00"),
        (' t="d"><v>1850-01-05</v>', "1850-01-05"),
        (' t="d"><v>soon</v>', "soon"),
        (' t="inlineStr"><is><r><t>東</t></r><r><t>京</t></r><rPh><t>トウキョウ</t></rPh></is>', "東京"),
        (' t="str"><f>A1</f><v>_xD83D__xDE00_</v>', "😀"),
    ],
)
def test_an_unusual_cell_keeps_its_value(tmp_path, cell, note):
    source = edited(workbook(tmp_path / "in.xlsx", [7]), lambda _, text: text.replace(' s="1"><v>7</v>', cell))
    assert fields_of(source) == [{"text": TEXT, "note": note}]


def test_a_formula_with_no_result_is_copied_even_if_it_was_filled_down(tmp_path):
    def edit(_, text):
        return text.replace("<v>7</v>", '<f t="shared" si="0">LEN(A2)</f>').replace("<v>8</v>", '<f si="0"/>')

    source = edited(workbook(tmp_path / "in.xlsx", [7, 8]), edit)
    assert [each["note"] for each in fields_of(source)] == ["=LEN(A2)", "=LEN(A3)"]


@pytest.mark.parametrize("constant_memory", [False, True])
def test_text_that_looks_like_an_escape_is_kept(tmp_path, constant_memory):
    notes = ["a_x005F_b", "ax005F_b", "_x000D_", "a\r\0b", "photo_x1920_y"]
    with xlsxwriter.Workbook(tmp_path / "in.xlsx", {"constant_memory": constant_memory}) as book:
        sheet = book.add_worksheet()
        for row, note in enumerate(["text", *notes]):
            sheet.write_string(row, 0, note)
    assert [each["text"] for each in fields_of(tmp_path / "in.xlsx")] == notes


def test_so_is_that_of_a_program_that_escapes_nothing(tmp_path):
    book = openpyxl.Workbook()
    for note in ("text", "a_x005F_b", "photo_x1920_y"):
        book.active.append([note])
    book.save(tmp_path / "in.xlsx")
    assert fields_of(tmp_path / "in.xlsx") == [{"text": "a_x005F_b"}, {"text": "photo_x1920_y"}]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda name, text: None if name == SHEET else text, f"it has no {SHEET}"),
        (lambda name, text: None if name == TEXTS else text, "the text of A1 is missing"),
        (lambda name, text: text[:-20] if name == SHEET else text, f"{SHEET} is not valid XML"),
        (lambda _, text: re.sub("<sheet .*?>", "", text), "it has no sheets"),
        (lambda _, text: text.replace('r="B2"', 'r="2B"'), "a cell is at '2B'"),
        (lambda _, text: text.replace('r="B2"', f'r="B2" x="{"a" * 2_000_000}"'), "a tag is too long"),
        (lambda _, text: text.replace("<sst", '<!DOCTYPE a [<!ENTITY b "c">]><sst'), "it declares entities"),
    ],
)
def test_damage_is_named(tmp_path, edit, words):
    with pytest.raises(BatchError, match=f"in.xlsx cannot be read as an .xlsx workbook .*{words}"):
        fields_of(edited(workbook(tmp_path / "in.xlsx", [7]), edit))


@pytest.mark.parametrize("cell", ["<t>huge</t>", "<v>7</v>"])
def test_a_huge_cell_is_one_bad_record_and_is_never_held_whole(tmp_path, cell):
    size = 10 * MAX_RECORD_CHARS
    source = workbook(tmp_path / "in.xlsx", ["huge" if "t" in cell else 7, "next"])
    edited(source, lambda _, text: text.replace(cell, f"{cell[:3]}{'a' * size}{cell[-4:]}"))
    tracemalloc.start()
    try:
        huge, following = records_of(source)
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()
    assert (huge.line, huge.raw[:10], following.fields["note"]) == (2, f"{TEXT}\ta", "next")
    assert huge.problem == "The row has over 6,291,456 characters. Only its start is copied here."


def test_the_cells_before_a_far_note_cost_nothing(tmp_path, monkeypatch):
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["text", *[TEXT] * 100])
        sheet.write_column("XFD2", ["note"] * 100)
    read, calls = workbooks._read, []
    monkeypatch.setattr(workbooks, "_read", lambda *cell: calls.append(cell) or read(*cell))
    assert fields_of(tmp_path / "in.xlsx") == [{"text": TEXT, "column_16384": "note"}] * 100
    assert len(calls) < 1000
