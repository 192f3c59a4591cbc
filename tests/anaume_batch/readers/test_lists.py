"""Texts to rank and their priors, as recognizers write them."""

import csv
import json
import math

import pandas as pd
import pytest

from anaume.api.rank import RankRequest
from anaume.api.requests import parse_request
from anaume_batch.options import Options
from anaume_batch.readers.fields import request_of
from anaume_batch.readers.records import record_of
from tests.anaume_batch.in_process import records_of, run
from tests.anaume_batch.jobs import read_lines, read_table

RANK = Options(None, None, "texts", "rank")
TEXTS, PRIORS = ["雨が山", "", "𠮷が海"], [-math.inf, -1.5, 900]


def request(**cells):
    return parse_request(RankRequest, request_of(record_of(1, cells), RANK))


@pytest.mark.parametrize("texts", [["a", "", "b"], ["", "a"], ["a", "b", ""], ["", "a", "", ""]])
@pytest.mark.parametrize("join", ["|".join, " ｜ ".join, "\t".join, "\n".join, "\r\n".join, json.dumps, str])
def test_an_empty_text_keeps_its_place(texts, join):
    found = request(texts=join(texts), priors="|".join(map(str, range(len(texts)))))
    assert (found.texts, found.priors) == (texts, [*range(len(texts))])


@pytest.mark.parametrize("cell", ["a\nb\n", "a\r\nb\r\n\r\n", "a|b\n", "\na|b", "a|b\t"])
def test_a_stray_line_end_adds_no_text(cell):
    assert request(texts=cell).texts == request(texts=cell, priors="1|2").texts == ["a", "b"]


def test_a_line_of_text_keeps_its_empty_texts(tmp_path):
    (tmp_path / "in.txt").write_text("a||b\n\ta\t\n|a\n")
    options = Options("text", None, "texts", "rank")
    found = [request_of(record, options)["texts"] for record in records_of(tmp_path / "in.txt", options)]
    assert found == [["a", "", "b"], ["", "a", ""], ["", "a"]]


@pytest.mark.parametrize("word", ["-inf", "-Inf", "-Infinity", "−Infinity", "−∞", "-1E+999"])
@pytest.mark.parametrize("cell", ["{}|2", "{}\n2", "{},2.0", "[{}, 2]", '["{}", 2]', "[{}  2.]", "'{}|2"])
def test_a_prior_may_be_minus_infinity(word, cell):
    assert request(texts="a|b", priors=cell.format(word)).priors == [-math.inf, 2]


def test_every_format_ranks_them_and_says_which_text_is_unreadable(model, tmp_path):
    (folder := tmp_path / "in").mkdir()
    record, cells = {"texts": TEXTS, "priors": PRIORS}, {"texts": "|".join(TEXTS), "priors": "-inf|-1.5|900"}
    (folder / "a.jsonl").write_text(json.dumps(record))
    (folder / "b.json").write_text(json.dumps([record], indent=1))
    with (folder / "c.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows([cells, cells.values()])
    pd.DataFrame([cells]).to_excel(folder / "d.xlsx", index=False)
    pd.DataFrame([record]).to_parquet(folder / "e.parquet")
    for suffix in ("jsonl", "csv", "xlsx", "parquet"):
        run(model, folder, tmp_path / f"out.{suffix}", "--task", "rank")
    lines = read_lines(tmp_path / "out.jsonl")
    assert lines[0]["input"]["priors"] == ["-Infinity", -1.5, 900]
    rankings = [*(line["ranking"] for line in lines), *pd.read_parquet(tmp_path / "out.parquet")["ranking"]]
    found = [[(each["index"], each["text"]) for each in ranking] for ranking in rankings]
    assert found == [[(2, TEXTS[2]), (1, ""), (0, TEXTS[0])]] * 10
    assert [(best["unknown"], last.get("unknown"), last["total"]) for best, _, last in rankings] == [
        (True, None, None)
    ] * 10
    names = ["best_index", "unknown_1", "text_3", "unknown_3", "total_3"]
    rows = [[row[name] for name in names] for row in read_table(tmp_path / "out.csv")]
    assert rows == [["2", "true", TEXTS[0], "false", ""]] * 5
    rows = pd.read_excel(tmp_path / "out.xlsx", keep_default_na=False)[names].to_numpy().tolist()
    assert rows == [[2, True, TEXTS[0], False, ""]] * 5
