import gzip
import json
import os
import subprocess

import pytest

from tests.anaume_batch.jobs import assert_same, parse_lines, read_table, running, write_requests
from tests.support.forks import Fork
from tests.support.services import ANAUME


def write_json_lines(path, *requests):
    path.write_text("".join(json.dumps(request) + "\n" for request in requests))
    return path


def test_json_lines_keep_the_callers_fields_to_the_digit(batch, tmp_path):
    line = '{"text": "雨が[MASK]", "labels": ["mine"], "error": 0, "price": 1.10, "id": 12345678901234567890.123}'
    (source := tmp_path / "in.jsonl").write_text(line + '\n{"text": "[MASK]", "mask_index": NaN, "x": "\\udc00"}\n')
    output = batch(source, "-").stdout
    first, second = parse_lines(output)
    assert line in output
    assert list(first) == ["line", "input", "labels", "masks", "model", "truncated"]
    assert second["input"] == {"text": "[MASK]", "mask_index": None, "x": "\udc00"}


def test_csv_has_every_field_and_every_rank(batch, service, tmp_path):
    requests = [
        {"text": "雨が[MASK]", "top_k": 3},
        {"text": "[MASK]が[MASK]", "top_k": 2},
        {"text": "[MASK]が[MASK]", "top_k": 2, "joint": True},
    ]
    source = write_json_lines(tmp_path / "in.jsonl", *requests, {"text": "雨", "Line": {"a": ["雪"]}}, 7)
    batch(source, tmp_path / "out.csv", "--top-k", "1", code=4)
    header, _, _ = (tmp_path / "out.csv").read_bytes().partition(b"\r\n")
    assert header.decode() == (
        "\ufefftext,top_k,joint,Line,anaume_line,"
        "label_1,score_1,label_2,score_2,label_3,score_3,sequence,truncated,error,code,raw"
    )
    one, two, joint, unmasked, unread = read_table(tmp_path / "out.csv")
    answers = service.client.post("/invocations", json=requests).json()
    candidates = answers[0]["masks"][0]["candidates"]
    assert [one[f"label_{rank}"] for rank in (1, 2, 3)] == answers[0]["labels"]
    assert float(one["score_3"]) == pytest.approx(candidates[2]["score"], rel=1e-4)
    assert (one["sequence"], one["truncated"], one["error"]) == (candidates[0]["sequence"], "false", "")
    assert two["label_2"].split("\n") == [mask["candidates"][1]["token_str"] for mask in answers[1]["masks"]]
    assert (two["label_3"], joint["sequence"]) == ("", answers[2]["fills"][0]["sequence"])
    assert (unmasked["Line"], unmasked["anaume_line"], unmasked["code"]) == ('{"a": ["雪"]}', "4", "invalid_request")
    assert (unread["raw"], unread["code"]) == ("7", "unreadable_record")


def test_no_csv_cell_runs_as_a_formula(batch, tmp_path):
    formulas = ["=1+1", "+A1", "-1+A1", "@SUM(A1)", "\t=1", "\r=1", " =1", "＝1+1"]
    requests = [{"text": f"{formula}[MASK]", "=name": formula} for formula in formulas]
    requests += [{"text": "[MASK]", "=name": value} for value in ("-1.5", -7, "😀" * 20_000 + "=1")]
    batch(write_json_lines(tmp_path / "in.jsonl", *requests), tmp_path / "out.csv")
    *dangerous, decimal, whole, long = read_table(tmp_path / "out.csv")
    for row, formula in zip(dangerous, formulas, strict=True):
        guarded = f"'{formula}".replace("\r=", "\r'=")
        assert row["'=name"] == guarded
        assert row["text"].startswith(guarded)
        assert row["sequence"].startswith(guarded)
    assert (decimal["'=name"], whole["'=name"], long["'=name"]) == ("-1.5", "-7", "😀" * 20_000 + "=1")


def test_gzip_by_name_in_a_new_folder(batch, unbroken, tmp_path):
    source, expected = unbroken(600)
    output = tmp_path / "new/out.jsonl.gz"
    assert "600 records, 594 answered and 6 bad" in batch(source, output, code=4).stderr
    assert_same(parse_lines(gzip.decompress(output.read_bytes()).decode()), expected)
    assert "Earlier runs did 600" in batch(source, output, code=4).stderr


def test_an_empty_input_gives_an_empty_output(batch, tmp_path):
    assert "0 records" in batch("-", tmp_path / "out.jsonl", input="\n").stderr
    assert (tmp_path / "out.jsonl").read_bytes() == b""


@pytest.mark.parametrize("way", ["same", "symlink", "hard link", "folder", "manifest", "standard input"])
def test_the_input_is_never_overwritten(model, tmp_path, tmp_path_factory, way):
    source = output = original = write_json_lines(tmp_path / "in.jsonl", {"text": "[MASK]"})
    if "link" in way:
        (os.symlink if way == "symlink" else os.link)(source, output := tmp_path / "out.jsonl")
    (tmp_path / "list").write_text(json.dumps([{"prefix": f"{tmp_path}/"}, "in.jsonl"]))
    source = {"folder": tmp_path, "manifest": tmp_path / "list", "standard input": "-"}.get(way, source)
    with original.open() as stdin, (log := tmp_path_factory.mktemp("log") / "log").open("w") as messages:
        job = Fork([ANAUME, "batch", source, output, "--model", model, "--force"], [stdin, messages, messages])
    assert job.wait(120) == 1
    assert ("Write it somewhere else" in log.read_text(), "Traceback" in log.read_text()) == (True, False)
    assert original.read_text() == '{"text": "[MASK]"}\n'


def test_another_file_is_replaced_only_when_forced(batch, tmp_path):
    source, output = write_json_lines(tmp_path / "in.jsonl", {"text": "[MASK]"}), tmp_path / "out.csv"
    for _ in ("never this job's", "edited since this job wrote it"):
        output.write_text("precious")
        assert "--force" in batch(source, output, code=1).stderr
        assert output.read_text() == "precious"
        batch(source, output, "--force")
        assert len(read_table(output)) == 1


def test_a_reader_that_leaves_ends_the_job_plainly(model, tmp_path):
    with running(write_requests(tmp_path / "in.jsonl", 6000), "-", "--model", model, stdout=subprocess.PIPE) as job:
        assert json.loads(job.stdout.readline())["line"] == 1
        job.stdout.close()
        assert (job.stderr.read(), job.wait()) == ("Error: Cannot write to standard output: Broken pipe.\n", 1)


def test_the_callers_digits_are_kept_and_no_formula_hides_behind_a_semicolon(batch, tmp_path):
    line = (
        '{"text": "NaN is [MASK]", "id": 12345678901234567890.120, "gap": NaN, "note": "x;=1+1;-cmd|a\\n=2\\n- item"}'
    )
    (source := tmp_path / "in.jsonl").write_text(line)
    assert line.replace(": NaN", ": null") in batch(source, "-").stdout
    batch(source, tmp_path / "out.csv")
    (row,) = read_table(tmp_path / "out.csv")
    assert (row["id"], row["note"]) == ("12345678901234567890.120", "x;'=1+1;'-cmd|a\n'=2\n- item")
