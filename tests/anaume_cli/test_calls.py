"""The commands that call a service. The test model's weights are random, so its answers are the reference."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest
from typer.testing import CliRunner

import anaume
from anaume_cli.answers import print_corrections
from anaume_cli.main import app
from tests.support.services import ANAUME, clean_environment


@pytest.fixture
def call(service):
    def run(*arguments, **options):
        result = CliRunner().invoke(app, [*map(str, arguments), "--url", service.url], **options)
        assert result.exit_code == 0, (result.output, result.exception)
        return result.stdout

    return run


@pytest.fixture
def spellings(service):
    """Two texts that differ in one word: the one that the model likes less, and then the other."""
    answer = service.client.post("/invocations", json={"task": "rank", "texts": ["雨が山", "雨が海"]}).json()
    return [each["text"] for each in reversed(answer["ranking"])]


@pytest.mark.parametrize(
    ("command", "body"),
    [
        ("fill [MASK]", {"text": "[MASK]"}),
        ("fill a --mask-index 0 --whole-word", {"text": "a", "mask_index": 0, "whole_word": True}),
        ("score a", {"task": "score", "text": "a"}),
        (
            "score a --method word-l2r --context 3 --top-k 2 --model m",
            {"task": "score", "text": "a", "method": "word-l2r", "context": 3, "top_k": 2, "model": "m"},
        ),
        (
            "rank a b --prior -1.5 --prior 0 --weight 0 --per-token",
            {"task": "rank", "texts": ["a", "b"], "priors": [-1.5, 0], "weight": 0, "per_token": True},
        ),
        ("score a --approximate --prefix b", {"task": "score", "text": "a", "approximate": True, "prefix": "b"}),
        ("rank a --approximate --prefix b", {"task": "rank", "texts": ["a"], "approximate": True, "prefix": "b"}),
        ("sparse a --top-k 3 --query", {"task": "sparse", "text": "a", "top_k": 3, "query": True}),
        ("correct a", {"task": "correct", "text": "a"}),
        (
            "correct a --protect b --protect c --profile scanner.json",
            {"task": "correct", "text": "a", "protect": ["b", "c"], "profile": {"format_version": 1}},
        ),
        (
            "correct a --confusion a|b --confusions groups.txt --confusion c|d|e --threshold 0",
            {"task": "correct", "text": "a", "confusions": [["ー", "一"], ["a", "b"], ["c", "d", "e"]], "threshold": 0},
        ),
    ],
)
def test_only_the_given_flags_are_sent(respx_mock, tmp_path, monkeypatch, command, body):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "groups.txt").write_text("ー|一\n", "utf-8")
    (tmp_path / "scanner.json").write_text('{"format_version": 1}')
    route = respx_mock.post("http://service.test/invocations").respond(422)
    CliRunner().invoke(app, [*command.split(), "--url", "http://service.test"])
    assert json.loads(route.calls.last.request.content) == body


def test_score_and_rank_show_the_services_figures(call, spellings):
    text = "[b]雨が𠮷"
    answer, table = json.loads(call("score", text, "--json")), call("score", "-", "--top-k", 1, input=f"{text}\n")
    assert f"Log-probability {answer['log_probability']:.3f}, perplexity" in table
    assert re.search(rf"𠮷 \(unknown\) +{answer['tokens'][-1]['log_probability']:.3f} +█.* \d+\.\d%", table)
    ranking = call("rank", "-", input="\r\n\r\n".join(spellings))
    assert re.findall(r"(\d) +-[\d.]+ +-[\d.]+ +(\S+)", ranking) == [("2", spellings[1]), ("0", spellings[0])]
    assert re.findall(r"(?m)^ +(\d) ", ranking) == ["2", "0", "1"]  # The empty line is a text too.
    assert "[bold]雨" in call("rank", "[bold]雨")


def test_a_pipe_gets_only_the_corrected_text(call, spellings):
    flags = "--confusion", "山|海", "--threshold", 0
    assert call("correct", spellings[0], *flags) == f"{spellings[1]}\n"
    assert json.loads(call("correct", spellings[0], *flags, "--json"))["corrections"][0]["start"] == 2
    assert call("correct", "-", *flags, input=f"\ufeff {spellings[0]}\n\n") == f"\ufeff {spellings[1]}\n\n"


def test_a_pipe_may_bring_a_long_text_or_a_blank_one(call, spellings):
    flags, gap = ("--confusion", "山|海", "--threshold", 0), "\n" * 60_000
    assert call("correct", "-", *flags, input=gap.join(spellings[:1] * 2)) == gap.join(spellings[1:] * 2)
    assert call("correct", "-", input=" \n\f") == " \n\f"


def test_the_diff_pairs_the_lines_of_insertions_and_deletions(capsys):
    text, edits = "ab\r\ncd\nsame\ne\nf\ng", [(1, 1, "X"), (4, 5, ""), (12, 15, "Y"), (17, 17, "Z")]
    made = [anaume.Correction(start=a, end=b, original=text[a:b], replacement=new, gain=9) for a, b, new in edits]
    print_corrections(text, anaume.CorrectAnswer(text="", corrections=made, model="m:1"))
    diff, table = capsys.readouterr().out.split("\n\n")
    assert diff.split("\n") == ["- ab", "+ aXb", "- cd", "+ d", "- e", "- f", "+ Y", "- g", "+ gZ"]
    assert [row.split()[1:3] for row in table.split("\n")[1:4]] == [['""', "X"], ["c", '""'], [r"e\nf", "Y"]]


def test_sparse_shows_the_greatest_values_first(call):
    answer = json.loads(call("sparse", "雨が海", "--top-k", 3, "--json"))
    rows = [row.split() for row in call("sparse", "-", "--top-k", 3, input="雨が海\n").split("\n")[1:4]]
    entries = sorted(zip(answer["values"], answer["tokens"], answer["indices"], strict=True), reverse=True)
    assert [[*row[:2], row[-1]] for row in rows] == [[token, f"{value:.3f}", str(at)] for value, token, at in entries]


def test_a_terminal_gets_a_diff(service, spellings):
    screen, terminal = pty.openpty()
    command = [ANAUME, "correct", f"\n{spellings[0]}", "--confusion", "山|海", "--threshold", "0", "--url", service.url]
    env = clean_environment({"TERM": "xterm", "NO_COLOR": ""})
    subprocess.run(command, stdout=terminal, env=env, check=True, timeout=60)
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", 0) as file, suppress(OSError):
        while chunk := file.read(4096):
            shown += chunk
    assert re.sub(r"\x1b\[[\d;]*m", "", shown.decode()).splitlines()[:2] == [f"- {spellings[0]}", f"+ {spellings[1]}"]
    assert re.search(f"31m{spellings[0][2]}.*32m{spellings[1][2]}", shown.decode(), re.DOTALL)


def test_a_blank_may_have_no_whole_word(respx_mock):
    answer = {"labels": [], "masks": [{"start": 0, "end": 6, "candidates": []}], "model": "m:1", "truncated": False}
    respx_mock.post("http://service.test/invocations").respond(json=answer)
    result = CliRunner().invoke(app, ["fill", "[MASK]", "--whole-word", "--url", "http://service.test"])
    assert result.stdout == "No whole word was found for blank 1.\nm:1\n"


def test_help_needs_no_slow_import():
    script = "import sys, anaume_cli.main; print({'httpx', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"set()\n"
