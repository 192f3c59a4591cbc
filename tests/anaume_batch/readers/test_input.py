"""Files as people save them. Many go into one folder, so that one run reads them all."""

import csv
import gzip
import io
import json
import os
import random
from collections import defaultdict

import pytest

from tests.anaume_batch.jobs import assert_same, parse_lines, read_lines, scores

ROWS = [("a", "お爺さんは森に狩りへ出かける", 7), ("b", '㈱東北の①番は、"雨", 晴れ; 雪', 2), ("c", "表示が\n変わる", 1)]
SENTENCES = ["雨が[MASK]。", "㈱東北は, 今日も[MASK]です。", '"日本"の首都は[MASK]です。']


def table(rows=ROWS, header=("id", "text", "mask_index"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


def json_lines(names=("id", "text", "mask_index"), number=int):
    return "".join(
        json.dumps(dict(zip(names, (a, b, number(c)), strict=True)), ensure_ascii=False) + "\n" for a, b, c in ROWS
    )


def in_each_encoding(suffix, text):
    return {
        f"bom{suffix}": text.encode("utf-8-sig"),
        f"cp932{suffix}": text.encode("cp932"),
        f"utf-16{suffix}": text.encode("utf-16"),
        f"utf-16-be{suffix}": f"\ufeff{text}".encode("utf-16-be"),
        f"bare-utf-16-le{suffix}": text.encode("utf-16-le"),
        f"bare-utf-16-be{suffix}": text.encode("utf-16-be"),
        f"zipped{suffix}.gz": gzip.compress(text.encode("cp932")),
        f"no-final-newline{suffix}": text.rstrip("\n"),
        f"blank-lines{suffix}": f"\n{text}\n \n\x1a",
        f"no-suffix-{suffix[1:]}": text,
    }


def run_folder(batch, tmp_path, files, *flags, code=0):
    (tmp_path / "in").mkdir()
    for name, content in files.items():
        (tmp_path / "in" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "in" / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    result = batch(tmp_path / "in", "-", *flags, code=code)
    records = defaultdict(list)
    for record in parse_lines(result.stdout):
        records[record.pop("file")].append(record)
    return records, result.stderr


def assert_all_like(records, expected):
    for name, found in records.items():
        assert [record.get("labels") for record in found] == [answer["labels"] for answer in expected], name
        for record, answer in zip(found, expected, strict=True):
            assert scores(record) == pytest.approx(scores(answer), abs=1e-4), name
            assert record["masks"][0]["candidates"][0]["sequence"] == answer["masks"][0]["candidates"][0]["sequence"]


def test_tables_and_json_lines_in_any_dress_get_the_services_answers(batch, service, tmp_path):
    files = in_each_encoding(".csv", table()) | in_each_encoding(".jsonl", json_lines())
    files |= {
        "crlf.csv": table(lineterminator="\r\n"),
        "cr.csv": table(lineterminator="\r", quoting=csv.QUOTE_ALL),
        "semicolons.CSV": table([(a, b, f"{c},0") for a, b, c in ROWS], delimiter=";"),
        "sep-line.csv": "sep=;\n" + table(delimiter=";"),
        "tabs.tsv": table(delimiter="\t"),
        "excel-unicode.txt": table(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
        "title.csv": "Text,,\nSentences for [MASK] tests,,\n,,\n" + table(),
        "blank-rows.csv": table([ROWS[0], ("", "", ""), (), *ROWS[1:]]),
        "header-case.csv": table(header=("ID", " TEXT ", "Mask Index")),
        "pandas.csv": table(
            [(n, b, f"{c}.0", "") for n, (_, b, c) in enumerate(ROWS)], ("", "text", "mask_index", "span")
        ),
        "r.csv": table([(*row, "NA") for row in ROWS], ("id", "text", "mask_index", "top_k")),
        "exponents.csv": table([(a, b, f"{c:.2E}") for a, b, c in ROWS]),
        "full-width.csv": table([(a, b, chr(ord("０") + c)) for a, b, c in ROWS]),
        "trailing-commas.csv": table([(*row, "") for row in ROWS]),
        "spaced.csv": table(quoting=csv.QUOTE_ALL).replace('","', '", "'),
        "cars.csv": table([(*row, "Corolla") for row in ROWS], ("id", "text", "mask_index", "model")),
        "two-line-name.csv": table([(*row, "x") for row in ROWS], ("id", "text", "mask_index", "note\n(optional)")),
        "name-with-mask.csv": table([(*row, "x") for row in ROWS], ("id", "text", "mask_index", "word for [MASK]")),
        "name-as-a-cell.csv": table([(*row, "text") for row in ROWS], ("", "text", "mask_index", "type")),
        "key-case.jsonl": json_lines(("Id", "Text", "maskIndex"), float),
        "joined.jsonl": json_lines().replace("\n{", "\r\n\ufeff{"),
        "below/nested.jsonl": json_lines(),
    }
    clutter = {".hidden": "x", "~$open.xlsx": b"\xff\xfe\xfd", "_SUCCESS": "", "empty.csv": "", "none.csv": "text\n"}
    clutter |= {"old.csv.bak": table(), "old.csv~": table()}
    records, messages = run_folder(batch, tmp_path, files | clutter)
    assert list(records) == sorted(files)
    requests = [{"text": text, "mask_index": index} for _, text, index in ROWS]
    assert_all_like(records, service.client.post("/invocations", json=requests).json())
    assert [record["line"] for record in records["title.csv"]] == [5, 6, 7]
    assert "title.csv: the header is on line 4" in messages
    assert records["pandas.csv"][0]["input"] == {"column_1": "0", "text": ROWS[0][1], "mask_index": "7.0", "span": ""}


def test_sentences_in_any_dress_get_the_services_answers(batch, service, tmp_path):
    text = "\n".join(SENTENCES) + "\n"
    files = in_each_encoding(".txt", text) | {
        "crlf.txt": text.replace("\n", " \r\n"),
        "one-column.csv": f"text\n{text}",
        "one-quoted-column.csv": table([(sentence,) for sentence in SENTENCES], ["text"]),
        "never-quoted.tsv": "text\tid\n" + text.replace("\n", "\t1\n"),
    }
    records, _ = run_folder(batch, tmp_path, files)
    assert list(records) == sorted(files)
    assert_all_like(records, service.client.post("/invocations", json=[{"text": text} for text in SENTENCES]).json())


def test_any_table_that_csv_writes_comes_back_cell_for_cell(batch, tmp_path):
    chooser, files, expected = random.Random(0), {}, {}

    def cell():
        return "".join(chooser.choices('あ表a7 ,;\t|"\\\n\r\0\u2028😀', k=chooser.randint(0, 6)))

    for name in (f"{number}.csv" for number in range(150)):
        header = chooser.sample(["text", "id", "note"], 3)
        expected[name] = [{"id": cell(), "text": f"{cell()}[MASK]{cell()}", "note": cell()} for _ in range(4)]
        dialect = {"delimiter": chooser.choice(",;\t|"), "quoting": chooser.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])}
        text = table([map(row.get, header) for row in expected[name]], header, lineterminator="\r\n", **dialect)
        files[name] = text.encode(chooser.choice(["utf-8", "utf-8-sig", "utf-16"]))
    records, _ = run_folder(batch, tmp_path, files)
    assert {name: [record["input"] for record in found] for name, found in records.items()} == expected


def test_cells_spell_every_kind_of_request(batch, service, tmp_path):
    spans = ["[0, 1]", "(0, 1)", "0,1", "0-1", "0.0 1.0"]
    targets = ["雨|雪", '["雨", "雪"]', "['雨', '雪']", "雨 ｜ 雪"]
    rows = [("雨が降る", span, "", "", "2") for span in spans] + [("[MASK]が降る", "", t, "", "") for t in targets]
    rows.append(("[MASK][MASK]降る", "", "", "TRUE", ""))
    requests = [{"text": "雨が降る", "span": [0, 1], "top_k": 2}] * len(spans)
    requests += [{"text": "[MASK]が降る", "targets": ["雨", "雪"]}] * len(targets)
    requests.append({"text": "[MASK][MASK]降る", "joint": True, "top_k": 3})
    files = {"in.csv": table(rows, ("文", "span", "targets", "joint", "top_k"))}
    records, _ = run_folder(batch, tmp_path, files, "--text-column", "文", "--top-k", "3")
    assert_all_like(records, service.client.post("/invocations", json=requests).json())
    assert len(records["in.csv"][-1]["fills"]) == 3


def test_a_json_document_is_read_record_by_record(batch, service, tmp_path):
    requests = [{"text": text, "mask_index": index} for _, text, index in ROWS]
    records = [{"id": [{"]": "\\"}], **request} for request in requests]
    files = in_each_encoding(".json", json.dumps(records, ensure_ascii=False, indent=2) + "\n") | {
        "one-line.json": json.dumps(records),
        "crlf.json": json.dumps(records, indent="\t").replace("\n", "\r\n"),
        "from-jq.json": "\n".join(json.dumps(record, indent=1) for record in records),
        "longer-than-a-line-may-be.json": json.dumps([record | {"note": '"\\あ' * 300_000} for record in records]),
    }
    found, _ = run_folder(batch, tmp_path, files | {"empty.json": "[]\n"})
    assert list(found) == sorted(files)
    assert_all_like(found, service.client.post("/invocations", json=requests).json())
    assert [record["input"] for record in found["cp932.json"]] == records
    assert [record["line"] for record in found["crlf.json"]] == [2, 11, 20]


def test_a_bad_value_in_an_array_keeps_its_place_and_a_string_is_a_text(batch, tmp_path):
    files = {"a.json": '["雨[MASK]", 7, {"text": "[MASK]", "text": 1},\n{"text": "[MASK]"}]', "b.jsonl": '"雨[MASK]"\n'}
    found, _ = run_folder(batch, tmp_path, files, code=4)
    assert [record.get("code") for record in found["a.json"]] == [None, "unreadable_record", "unreadable_record", None]
    assert (found["b.jsonl"][0]["input"], found["b.jsonl"][0]["labels"]) == ("雨[MASK]", found["a.json"][0]["labels"])


def test_a_column_can_be_given_by_position(batch, service, tmp_path):
    rows = [(number, sentence, "2") for number, sentence in enumerate(SENTENCES, 1)]
    files = {
        "commas.csv": table(rows[1:], rows[0]),
        "semicolons.csv": table(rows[1:], rows[0], delimiter=";"),
        "never-quoted.tsv": "".join(f"{number}\t{text}\n" for number, text, _ in rows),
        "tabs.txt": table(rows[1:], rows[0], delimiter="\t").encode("utf-16"),
        "spaced.csv": table(rows[1:], rows[0], quoting=csv.QUOTE_ALL).replace('","', '", "'),
        "line-breaks.csv": table([(*row[:2], "a\nb") for row in rows[1:]], (*rows[0][:2], "c\nd")),
        "titled.csv": "Sentences\n" + table([(number, text, "5") for number, text, _ in rows], ("id", "文", "top_k")),
        "a-name-comes-first.csv": table([(text, "x") for text in SENTENCES], ("2", "3")),
        "header.csv": table([(number, text, "5") for number, text, _ in rows], ("id", "sentence", "top_k")),
    }
    found, _ = run_folder(batch, tmp_path, files, "--text-column", "2")
    assert list(found) == sorted(files)
    assert_all_like(found, service.client.post("/invocations", json=[{"text": text} for text in SENTENCES]).json())
    first = found["commas.csv"][0]
    assert (first["line"], first["input"]) == (1, {"column_1": "1", "column_2": SENTENCES[0], "column_3": "2"})
    assert "no column '4'" in batch(tmp_path / "in/commas.csv", "-", "--text-column", "4", code=1).stderr


def test_the_first_column_of_sentences_with_commas_is_the_whole_line(batch, tmp_path):
    found, _ = run_folder(batch, tmp_path, {"in.csv": "[MASK], he said\na [MASK]\nb [MASK]\n"}, "--text-column", "1")
    assert found["in.csv"][0]["input"] == {"column_1": "[MASK], he said"}


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "The [MASK], he said.;x\nThe [MASK], she said.;y\n", "unclear where the text ends"),
        ("a.txt", "The [MASK], he said.\nThe [MASK], she said.\n", "unclear where the text ends"),
        ("a.csv", "1,A [MASK].\n2,B [MASK].\n", "no column '1'"),
    ],
)
def test_a_position_never_cuts_a_text_or_joins_columns_silently(batch, tmp_path, name, content, words):
    (tmp_path / name).write_text(content)
    assert words in batch(tmp_path / name, "-", "--text-column", "1", code=1).stderr


def test_a_record_that_holds_the_positions_number_is_no_header(batch, tmp_path):
    files = {"a.csv": ",1\nA [MASK].,0\n", "b.csv": table([("A [MASK].", {"top_k": 2})], ("inputs", "parameters"))}
    found, _ = run_folder(batch, tmp_path, files, "--text-column", "1", code=4)
    assert [len(record.get("labels", "")) for record in found["a.csv"] + found["b.csv"]] == [0, 5, 2]


def test_records_in_hugging_faces_form_keep_their_parameters(batch, service, tmp_path):
    text, options = "[MASK]が降る", [{"top_k": 2}, {"targets": ["雨", "雪"]}, {"targets": "雨"}]
    files = {
        "a.jsonl": "".join(json.dumps({"inputs": text, "parameters": each}) + "\n" for each in options),
        "mlflow.json": json.dumps([{"inputs": text, "params": each} for each in options]),
        "pandas.csv": table([(text, each) for each in options], ("inputs", "parameters")),
        "flat.csv": table(
            [(text, 2, ""), (text, "", "雨|雪"), (text, "", "雨")], ("inputs", "parameters.top_k", "parameters.targets")
        ),
    }
    bad = [{"parameters": {"topk": 1}}, {"parameters": 3}, {"parameters": {"top_k": 1}, "top_k": 2}]
    files["bad.json"] = json.dumps([{"inputs": text} | each for each in bad])
    found, _ = run_folder(batch, tmp_path, files, "--text-column", "inputs", code=4)
    for record, cause in zip(found.pop("bad.json"), ["'topk'", "an object", "keep one"], strict=True):
        assert cause in record["error"]
    requests = [{"text": text} | each for each in [*options[:2], {"targets": ["雨"]}]]
    assert len(found) == 4
    assert_all_like(found, service.client.post("/invocations", json=requests).json())


BAD_JSON = {
    '{"text": "雨が[MASK]': ("unreadable_record", "not valid JSON"),
    '["雨が[MASK]"]': ("unreadable_record", "must be a JSON object"),
    '{"text": "[MASK]", "text": "a"}': ("unreadable_record", "occurs twice"),
    '{"text": "[MASK]", "top_k": Infinity}': ("invalid_request", "top_k"),
    '{"text": "[MASK]", "x": ' + "[" * 200 + "]" * 200 + "}": ("unreadable_record", "nested"),
    '{"x": ' + "[" * 100_000: ("unreadable_record", "nested"),
    '{"x": ' + "9" * 5000 + "}": ("unreadable_record", "too large"),
    '{"text": "' + "a" * 7_000_000 + '"}': ("unreadable_record", "characters"),
    '{"sentence": "[MASK]"}': ("invalid_request", "--text-column"),
    '{"text": "[MASK]", "Text": "a"}': ("invalid_request", "rename one"),
    '{"text": null}': ("invalid_request", "'text'"),
    '{"text": "雨"}': ("invalid_request", "Nothing is masked"),
    '{"text": "\\ud800[MASK]"}': ("invalid_request", "surrogate"),
    '{"text": "[MASK]", "top_k": 1001}': ("limit_exceeded", "top_k"),
    '{"text": "[MASK]", "model": "other"}': ("unknown_model", "other"),
}
BAD_CSV = {
    "雨が[MASK], そして,,": ("unreadable_record", "4 cells"),
    '"雨が[MASK],,': ("unreadable_record", "quote"),
    '"雨"が[MASK],,': ("unreadable_record", "quote"),
    "雨が[MASK],1.000,": ("invalid_request", "could be 1 or 1000"),
    "雨が[MASK],2.5,": ("invalid_request", "top_k"),
    "雨が[MASK],,雨、雪": ("invalid_request", "以外|意外"),
    "雨が[MASK],,['雨' '雪']": ("invalid_request", "以外|意外"),
    ",1,": ("invalid_request", "blank"),
}


def test_a_bad_record_keeps_its_place_and_spoils_no_other(batch, tmp_path):
    good_json, good_csv = '{"text": "雨が[MASK]"}\n', "雨が[MASK],,\n"
    files = {
        "a.jsonl": "\n" + "".join(f"{good_json}{line}\n" for line in BAD_JSON) + good_json,
        "b.csv": "text,top_k,targets\n" + "".join(f"{good_csv}{line}\n" for line in BAD_CSV) + good_csv,
    }
    records, messages = run_folder(batch, tmp_path, files, code=4)
    for found, bad in zip(records.values(), (BAD_JSON, BAD_CSV), strict=True):
        assert [record["line"] for record in found] == list(range(2, 2 * len(bad) + 3))
        assert all(len(record["labels"]) == 5 for record in found[::2])
        for record, (line, (code, words)) in zip(found[1::2], bad.items(), strict=True):
            assert (record["code"], words in record["error"]) == (code, True), record["error"]
            assert record["input"] or record["raw"][:1000] == line[:1000]
    assert f"{len(BAD_JSON) + len(BAD_CSV)} bad" in messages
    assert "a.jsonl, line 3: The line is not valid JSON" in messages


def test_quotes_in_unquoted_tsv_do_not_join_rows(batch, tmp_path):
    texts = ['"It is [MASK].', "So [MASK].", 'It [MASK] ends."']
    records, _ = run_folder(batch, tmp_path, {"in.tsv": "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts)})
    assert [record["input"]["text"] for record in records["in.tsv"]] == texts


def test_a_shifted_row_is_bad_even_when_it_is_the_first(batch, tmp_path):
    files = {"in.csv": "id,text,note\n1,the [MASK] sat, then left,\n2,a [MASK],x\n"}
    records, _ = run_folder(batch, tmp_path, files, code=4)
    assert [record.get("code") for record in records["in.csv"]] == ["unreadable_record", None]


def test_one_files_flags_do_not_spoil_the_others_in_its_folder(batch, tmp_path):
    files = {
        "a.txt": "東京[MASK]\n".encode("cp932"),
        "b.csv": "東京[MASK]\n",
        "c.jsonl": '{"text": "東京[MASK]"}\n',
        "d.csv": "id,text\n1,東京[MASK]\n",
    }
    records, _ = run_folder(batch, tmp_path, files, "--encoding", "cp932", "--format", "text")
    assert {name: found[0]["input"]["text"] for name, found in records.items()} == dict.fromkeys(files, "東京[MASK]")


def test_a_link_does_not_double_records_nor_one_line_decide_the_format(batch, tmp_path):
    (day := tmp_path / "in/2026-12-01").mkdir(parents=True)
    (day / "a.txt").write_text('{"a"} is [MASK]\nb [MASK]\nc [MASK]\n')
    day.with_name("latest").symlink_to(day)
    assert [record["line"] for record in parse_lines(batch(day.parent, "-").stdout)] == [1, 2, 3]


RAIN = "雨が[MASK]ている。\n"


@pytest.mark.parametrize(
    ("name", "content", "cause", "flags", "text"),
    [
        ("a.txt", RAIN.encode("euc-jp"), "--encoding", "--encoding euc-jp", RAIN),
        (
            "a.txt",
            b"a [MASK]\n" * 9000 + b"caf\xe9s [MASK]\n",
            "--encoding",
            "--encoding cp1252",
            "cafés [MASK]",
        ),
        ("a.txt", RAIN.encode("iso-2022-jp"), "ISO-2022-JP", "--encoding iso-2022-jp", RAIN),
        ("a.csv", f"id,文\n1,{RAIN}".encode(), "no column 'text'", "--text-column 文", RAIN),
        ("a.txt", f"id;文\n1;{RAIN}".encode(), "looks like a table", "--text-column 文", RAIN),
        ("a.txt", f"a\t{RAIN}b\t{RAIN}".encode(), "looks like a table", "--format text", f"b\t{RAIN}"),
        ("a.txt", f"id\t文\tnote\n1\t[MASK]\tx\n2\t{RAIN[:-1]}\t\n".encode(), "like a table", "--text-column 文", RAIN),
        ("a.txt", f"A1,{RAIN}B2,{RAIN}".encode(), "looks like a table", "--format text", f"B2,{RAIN}"),
        ("a.jsonl", json.dumps({"文": RAIN.strip()}).encode(), "no field 'text'", "--text-column 文", RAIN),
    ],
    ids=[
        "euc-jp",
        "late-cp1252",
        "iso-2022-jp",
        "other-column",
        "table-in-txt",
        "no-header",
        "empty-cell",
        "ids",
        "other-field",
    ],
)
def test_an_unclear_file_is_refused_with_the_flag_that_settles_it(batch, tmp_path, name, content, cause, flags, text):
    (source := tmp_path / name).write_bytes(content)
    message = batch(source, tmp_path / "out.jsonl", code=1).stderr
    assert cause in message
    assert flags.split()[0] in message
    assert list(tmp_path.iterdir()) == [source]
    assert text.strip() in parse_lines(batch(source, "-", *flags.split()).stdout)[-1]["input"].values()


def test_in_a_file_of_two_encodings_only_the_other_ones_lines_are_bad(batch, tmp_path):
    (source := tmp_path / "a.txt").write_bytes("ああ[MASK]\n".encode() + RAIN.encode("cp932"))
    good, bad = parse_lines(batch(source, "-", "--encoding", "utf-8", code=4).stdout)
    assert (good["input"], bad["error"]) == ({"text": "ああ[MASK]"}, "The line is not valid utf-8.")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.xlsx", b"PK\x03\x04\x14\0", "save it as .xlsx or CSV"),
        ("a.json", b'[\n  {"text": "[MASK]"},\n  {"text": "[MA', "ends inside the record on line 3"),
        ("a.csv", b"text,Text\n[MASK],[MASK]\n", "line 1: Both 'text' and 'Text'"),
        ("a.txt.gz", gzip.compress(RAIN.encode() * 9000)[:-20], "Cannot read"),
        ("a.manifest", b'[{"prefix": "/nowhere/"}, "a.txt"]', "Cannot read /nowhere/a.txt"),
        ("missing", None, "no file or folder"),
    ],
    ids=["workbook", "cut-array", "two-texts", "cut-gzip", "manifest", "missing"],
)
def test_what_cannot_be_read_is_named(batch, tmp_path, name, content, words):
    if content:
        (tmp_path / name).write_bytes(content)
    assert words in batch(tmp_path / name, tmp_path / "out.csv", code=1).stderr
    assert not (tmp_path / "out.csv").exists()


def test_pipes_give_what_the_file_gives(batch, unbroken, tmp_path):
    source, expected = unbroken(600)
    assert_same(parse_lines(batch("-", "-", input=source.read_text(), code=4).stdout), expected)
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb"):
        with os.fdopen(writer, "wb") as pipe:
            pipe.write(gzip.compress(source.read_bytes()))
        batch(f"/dev/fd/{reader}", tmp_path / "out.jsonl", pass_fds=[reader], code=4)
    assert_same(read_lines(tmp_path / "out.jsonl"), expected)
