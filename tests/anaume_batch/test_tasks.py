"""Jobs that do anything but a plain fill. The service's answers are the reference."""

import csv
import json
import signal
from functools import partial

import pandas as pd
import pytest
from typer.testing import CliRunner

from anaume_batch.options import Options
from anaume_batch.readers.records import record_of
from anaume_batch.writers.formats import CsvWriter
from anaume_cli.main import app
from tests.anaume_batch.in_process import run
from tests.anaume_batch.jobs import killed_at_change, parse_lines, read_lines, read_table, saved_parts
from tests.support.checkpoints import SENTENCES

PAIR = ["雨が山", "雨が海"]


@pytest.fixture
def ask(service):
    return lambda task, **fields: service.client.post("/invocations", json={"task": task, **fields}).json()


@pytest.fixture
def rows(batch, tmp_path):
    """Runs one job on a folder of files, and gives the rows of its CSV output."""

    def rows_of(files, *flags, code=0):
        (tmp_path / "in").mkdir()
        for name, content in files.items():
            (tmp_path / "in" / name).write_text(content, "utf-8")
        batch(tmp_path / "in", tmp_path / "out.csv", *flags, code=code)
        return read_table(tmp_path / "out.csv")

    return rows_of


def near(value):
    return pytest.approx(value, abs=1e-3)


def test_score_takes_options_from_the_record_and_then_the_job(rows, ask):
    text = "東北大学で𠮷 playing"
    files = {
        "a.csv": f"text,Method,context,top_k,span\n{text},,NA,,mine\n{text},Original,9.0,2,\n{text},best,,,\n",
        "b.jsonl": json.dumps({"text": text, "context": 9}) + '\n"\\u200b"\n{"text": 7}\n',
    }
    job, own, bad, wide, empty, number = rows(files, "--task", "score", "--method", "word-l2r", "--context", 1, code=4)
    assert float(job["log_probability"]) == near(
        ask("score", text=text, method="word-l2r", context=1)["log_probability"]
    )
    assert float(wide["log_probability"]) == near(
        ask("score", text=text, method="word-l2r", context=9)["log_probability"]
    )
    expected = ask("score", text=text, context=9, top_k=2)
    worst = min(expected["tokens"], key=lambda token: token["log_probability"])
    assert float(own["perplexity"]) == pytest.approx(expected["perplexity"], rel=1e-3)
    assert (own["worst_token"], own["worst_start"]) == (text[worst["start"] : worst["end"]], str(worst["start"]))
    assert own["worst_candidates"].split("\n") == [each["token_str"] for each in worst["candidates"]]
    assert (own["tokens"], own["unknown_tokens"]) == (str(len(expected["tokens"])), "1")
    assert (job["span"], job["truncated"], empty["error"]) == ("mine", "true", "")
    assert ("'method'" in bad["error"], "'text'" in number["error"]) == (True, True)


def test_prefix_and_approximate_come_from_the_record_and_then_the_job(rows, ask):
    table = "texts,Prefix,approximate\n" + "".join(f"{'|'.join(PAIR)},{cells}\n" for cells in (",", "None,FALSE"))
    found = rows({"a.csv": table}, "--task", "rank", "--prefix", "駅の", "--approximate")
    for row, options in zip(found, [{"prefix": "駅の", "approximate": True}, {"prefix": "None"}], strict=True):
        expected = ask("rank", texts=PAIR, **options)["ranking"]
        assert [float(row[f"total_{rank}"]) for rank in (1, 2)] == near([each["total"] for each in expected])


@pytest.mark.parametrize("name", ["prefix", "Prefix"])
def test_a_prefix_is_the_users_own_field_unless_the_job_has_the_flag(batch, ask, name):
    record = json.dumps({"text": PAIR[0], name: "駅の"})
    for flags, prefix in [((), None), (("--prefix", ""), "駅の")]:
        done = batch("-", "-", "--task", "score", *flags, input=record)
        expected = ask("score", text=PAIR[0], prefix=prefix)["log_probability"]
        assert parse_lines(done.stdout)[0]["log_probability"] == near(expected)
        assert ("To have it read, pass --prefix ''." in done.stderr) == (not flags)


def test_the_texts_own_column_needs_no_flag_whatever_its_name(batch):
    done = batch("-", "-", "--task", "sparse", "--text-column", "query", input='{"query": "yes"}')
    assert ("indices" in done.stdout, "only copied" in done.stderr) == (True, False)


def test_sentences_with_no_masks_are_not_taken_for_a_table(batch):
    lines = ["Images, text, and sound.", "Yes, it is.", "text", "Well, no.", "Rain, again."]
    found = parse_lines(batch("-", "-", "--task", "score", input="\n".join(lines)).stdout)
    assert [record["input"]["text"] for record in found] == lines
    table = "id,sentence\na,Rain.\nb,Snow.\n"
    assert "looks like a table" in batch("-", "-", "--task", "score", input=table, code=1).stderr


def test_a_table_with_no_masks_and_no_header_is_read_by_position(rows):
    files = {"a.tsv": "2\tYes, it is\n1\ttext\n", "b.txt": 'Title\nid,text\n1,"Well, no"\n', "c.csv": "2,雨\n3,海\n"}
    found = rows(files, "--task", "correct", "--text-column", 2)
    assert [row["corrected"] for row in found] == ["Yes, it is", "text", "Well, no", "雨", "海"]


def test_rank_reads_every_shape_of_list(rows, ask):
    listed, priors = json.dumps(PAIR), [-1.5, 90]
    cells = [
        (listed, "[-1.5, 90]"),
        (str(PAIR), "-1.5,90"),
        ("\r\n".join(PAIR), "-1.5\n90"),
        (" | ".join(PAIR), "−1,5|90"),
    ]
    with_priors = {
        "a.csv": "texts,priors\n" + "".join('"{}","{}"\n'.format(a.replace('"', '""'), b) for a, b in cells),
        "b.json": json.dumps([{"texts": PAIR, "priors": priors}], indent=1),
    }
    bare = {"c": f"{listed}\n", "d.json": f"[{listed}]", "e.txt": "|".join(PAIR)}
    bad = {"f.csv": "texts\n['a' 'b']\n", "g.jsonl": '{"texts": ["a", "b", "c"], "priors": [1]}\n{"texts": null}\n'}
    found = rows(with_priors | bare | bad, "--task", "rank", "--weight", 0.5, "--per-token", code=4)
    for row, given in zip(found[:-3], [priors] * 5 + [None] * 3, strict=True):
        expected = ask("rank", texts=PAIR, priors=given, weight=0.5, per_token=True)["ranking"]
        assert (row["best_index"], row["text_3"]) == (str(expected[0]["index"]), "")
        for rank, each in enumerate(expected, 1):
            assert (row[f"text_{rank}"], float(row[f"total_{rank}"])) == (each["text"], near(each["total"]))
    assert [row["error"].split()[0] for row in found[-3:]] == ["Write", "'priors'", "'texts'"]


def test_correct_takes_groups_from_the_record_and_then_the_job(rows, ask, tmp_path):
    best, worse = (each["text"] for each in ask("rank", texts=PAIR)["ranking"])
    (tmp_path / "groups.txt").write_text("山|海\n", "utf-8")
    table = f'text;threshold;confusions\n{worse};;\n{worse};999,5;\n{worse};;"a|b\nc|d"\n{worse};;山\n'
    flags = "--task", "correct", "--confusions", tmp_path / "groups.txt", "--threshold", 0
    made, strict, other, bad = rows({"a.csv": table}, *flags, code=4)
    names = "corrected", "corrections", "start", "original", "replacement"
    assert [made[name] for name in names] == [best, "1", "2", worse[2], best[2]]
    assert float(made["gain"]) > 0
    assert [(row["corrected"], row["corrections"]) for row in (strict, other)] == [(worse, "0")] * 2
    assert "two or more" in bad["error"]


def test_a_protected_string_comes_from_the_record_and_then_the_job(rows, ask):
    best, worse = (each["text"] for each in ask("rank", texts=PAIR)["ranking"])
    table = f"text,protect\n{worse},\n{worse},犬|猫\n{worse},犬|{worse}\n"
    found = rows(
        {"a.csv": table}, "--task", "correct", "--confusion", "山|海", "--threshold", 0, "--protect", worse[1:]
    )
    assert [row["corrected"] for row in found] == [worse, best, worse]


def test_a_job_notices_that_its_profile_has_changed(batch, tmp_path):
    (profile := tmp_path / "scanner.json").write_text('{"format_version": 1, "model": "a"}')
    job = "-", tmp_path / "out.csv", "--task", "correct", "--profile", profile
    batch(*job, input="雨が海")
    profile.write_text('{"model": "a",\n "format_version": 1}')
    assert "Earlier runs did 1." in batch(*job, input="雨が海").stderr
    profile.write_text('{"format_version": 1, "model": "b"}')
    assert "different --profile." in batch(*job, input="雨が海", code=1).stderr


def test_csv_shows_an_insertion_a_deletion_and_a_line_break():
    writer, record = CsvWriter(Options(None, None, "text", "correct")), record_of(1, {"text": "a"})
    writer.scan([record])
    edits = [("", "b"), ("c", ""), ("d\r\ne", "f")]
    made = [{"start": 0, "original": old, "replacement": new, "gain": 9} for old, new in edits]
    row = writer.row(record, json.dumps({"model": "m:1", "text": "", "corrections": made}).encode())
    assert next(csv.reader([row.decode()]))[5:7] == ['""\nc\nd\\ne', 'b\n""\nf']


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "xlsx", "parquet"])
def test_sparse_vectors_come_whole_in_every_format(model, ask, tmp_path, suffix):
    (source := tmp_path / "in.csv").write_text("query,text,top_k\nmine,雨が山,\nmine,雨が海,3\n", "utf-8")
    run(model, source, output := tmp_path / f"out.{suffix}", "--task", "sparse", "--top-k", 40)
    read = {"jsonl": partial(pd.read_json, lines=True), "csv": pd.read_csv, "xlsx": pd.read_excel}
    found = read.get(suffix, pd.read_parquet)(output).to_dict("records")
    for row, text, top_k in zip(found, PAIR, (40, 3), strict=True):
        expected = ask("sparse", text=text, top_k=top_k)
        indices, values, tokens = (
            json.loads(row[name]) if suffix in ("csv", "xlsx") else [*row[name]]
            for name in ("indices", "values", "tokens")
        )
        assert (indices, values, tokens) == (expected["indices"], near(expected["values"]), expected["tokens"])
        assert len(indices) == top_k


def test_the_guard_against_formulas_leaves_a_vectors_tokens_alone():
    writer, record = CsvWriter(Options(None, None, "text", "sparse")), record_of(1, {"text": "a"})
    writer.scan([record])
    answer = {"indices": [1, 2], "values": [1, 2], "tokens": [";=", ";-("], "truncated": False, "model": "m:1"}
    row = writer.row(record, json.dumps(answer).encode())
    assert json.loads(next(csv.reader([row.decode()]))[4]) == answer["tokens"]


def test_whole_word_yields_to_a_records_own_kind_of_fill(rows, ask):
    text = "雨が[MASK]"
    table = f"text,whole_word,targets,joint\n{text},,,0\n{text},FALSE,,\n{text},,山,\n{text},,,TRUE\n"
    found = rows({"a.csv": table}, "--whole-word")
    requests = [{"whole_word": True}, {}, {"targets": ["山"]}, {}]
    for row, fields in zip(found, requests, strict=True):
        assert float(row["score_1"]) == pytest.approx(
            ask("fill", text=text, **fields)["masks"][0]["candidates"][0]["score"], rel=1e-3
        )


def test_csv_has_an_empty_line_for_a_blank_with_no_whole_word():
    writer, record = CsvWriter(Options(None, None, "text", defaults={"top_k": 1})), record_of(1, {"text": "a"})
    writer.scan([record])
    some, none = {"candidates": [{"token_str": "b", "score": 0.5, "sequence": "c"}]}, {"candidates": []}
    found = [
        writer.row(record, json.dumps({"model": "m:1", "masks": masks, "truncated": False}).encode())
        for masks in ([none], [none, some])
    ]
    assert found[0] == b"a,1,,,,false,,,\r\n"
    assert found[1].replace(b"'", b"") == b'a,1,"\nb","\n0.5","\nc",false,,,\r\n'


def test_a_fill_job_only_copies_the_fields_of_other_tasks(batch, ask):
    names = "task", "whole_word", "method", "context", "weight", "threshold", "texts", "priors", "confusions"
    records = [{"text": "雨が[MASK]"} | dict.fromkeys(names, value) for value in ("mine", "score", True)]
    result = batch("-", "-", input="".join(json.dumps(record) + "\n" for record in records))
    labels = ask("fill", text="雨が[MASK]")["labels"]
    assert [(each["input"], each["labels"]) for each in parse_lines(result.stdout)] == [(r, labels) for r in records]
    assert result.stderr.count("pass --task score") == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--context 3", "--context is for --task score or rank, not fill."),
        ("--approximate", "--approximate is for --task score or rank, not fill."),
        ("--task correct --top-k 3", "--top-k is for --task fill or score"),
        ("--whole-word --top-k 21", "over the limit of 20"),
        ("--query", "--query is for --task sparse, not fill."),
        ("--top-k 1001", "over the limit of 1,000"),
        ("--task rank --weight inf", "'weight'"),
    ],
)
def test_flags_that_would_spoil_every_record_are_refused(flags, words, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    result = CliRunner().invoke(app, ["batch", "-", "-", *flags.split()])
    assert (result.exit_code, words in " ".join(result.stderr.replace("│", "").split())) == (2, True)


def test_costly_records_are_saved_in_small_parts_that_only_the_same_job_resumes(batch, tmp_path):
    source, output, flags = tmp_path / "in.txt", tmp_path / "out.jsonl", ("--task", "score", "--method", "word-l2r")
    texts = [f"{number}{''.join(SENTENCES)[:100]}" for number in range(12)]
    source.write_text("\n".join(texts), "utf-8")
    batch(source, output, *flags, env=killed_at_change(tmp_path / "patch", 3), code=-signal.SIGKILL)
    assert len(saved_parts(output)) == 1
    assert "different --method." in batch(source, output, *flags[:2], code=1).stderr
    assert (
        "different --prefix and --approximate. Go back"
        in batch(source, output, *flags, "--approximate", "--prefix", "", code=1).stderr
    )
    assert "--task" in batch(source, output, "--task", "correct", code=1).stderr
    assert "Earlier runs did 6." in batch(source, output, *flags).stderr
    assert [record["input"]["text"] for record in read_lines(output) if record["tokens"]] == texts


def test_every_option_is_part_of_a_jobs_identity():
    defaults = [{}, {"whole_word": True}, {"confusions": [["a", "b"]]}, {"confusions": [["a", "c"]]}, {"threshold": 0}]
    defaults += [
        {"protect": ["a"]},
        {"profile": {"format_version": 1}},
        {"profile": {"format_version": 1, "model": "m"}},
    ]
    stored = [Options(None, None, "text", task, each).stored() for task in ("fill", "correct") for each in defaults]
    assert len(set(map(json.dumps, stored))) == len(stored)
