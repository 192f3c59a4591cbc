"""`anaume eval`, with its figures worked out again from the engine's own answers."""

import csv
import json
import math
import random

import openpyxl
import pytest
from rapidfuzz.distance import Levenshtein

from anaume_eval.distance import plain
from tests.support.checkpoints import SENTENCES
from tests.support.engine import ask
from tests.support.stores import make_store

TEXTS = [plain(each) for each in SENTENCES if len(each) < 40][:20]


def write(path, records):
    path.write_text("".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records))
    return path


@pytest.fixture
def evaluate(anaume, bundle, tmp_path):
    def run(data, *flags, models=("bert",), code=0):
        data = write(tmp_path / "data.jsonl", data) if isinstance(data, list) else data
        done = anaume("eval", data, *flags, *(part for kind in models for part in ("--model", bundle(kind))))
        assert done.returncode == code, done.stderr
        return json.loads(done.stdout) if "--json" in flags else done.stdout + done.stderr

    return run


def labels_of(bundle, texts, **fields):
    answers = ask(bundle, [{"text": text, **fields} for text in texts])
    return [[[c["token_str"].removeprefix("##") for c in mask["candidates"]] for mask in a["masks"]] for a in answers]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "xlsx"])
def test_fill_counts_each_blank_by_its_answers_place(evaluate, bundle, tmp_path, suffix):
    texts = ["雨が[MASK]", "[MASK]は青い", "犬と[MASK]", "[MASK]が[MASK]"]
    one, two, three, (left, _) = labels_of(bundle("bert"), texts, top_k=8)
    answers = [one[0][0], two[0][4], three[0][7], [left[0], "無い語"]]
    rows = [("Text", "Answer"), *zip(texts, [*answers[:3], "|".join(answers[3])], strict=True)]
    path = tmp_path / f"data.{suffix}"
    if suffix == "jsonl":
        write(path, [{"text": text, "answer": answer} for text, answer in zip(texts, answers, strict=True)])
    elif suffix == "csv":
        with path.open("w", encoding="utf-16", newline="") as file:
            csv.writer(file).writerows(rows)
    else:
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    (model,) = evaluate(path, "--top-k", 8, "--json")["models"]
    assert (model["top_1"], model["top_5"], model["top_8"]) == (2 / 5, 3 / 5, 4 / 5)


def test_bad_and_empty_records_are_counted_and_shown(evaluate, tmp_path):
    good = {"text": "雨が[MASK]", "truth": "雨"}
    changes = [{}, {"text": " "}, {"truth": ""}, {"truth": None}, {"text": "空欄なし"}, {"targets": ["の", "を"]}]
    path = write(tmp_path / "bad.jsonl", [good | each for each in changes])
    path.write_text(path.read_text() + "{broken\n")
    report = evaluate(path, "--answer-column", "truth", "--json")
    errors = {each["place"]: each["error"] for each in report["bad_records"]}
    assert (report["records"], report["bad"]) == (1, 6)
    causes = ["'text' is blank", "'truth' is blank", "no 'truth'", "masked", "not one of the 'targets'", "valid JSON"]
    for line, cause in enumerate(causes, 2):
        assert cause in errors[f"line {line}"]
    shown = evaluate(path, "--answer-column", "truth")
    assert "6 records are bad, and left out:\n  line 2: 'text' is blank." in shown


@pytest.mark.parametrize(
    ("records", "flags", "code", "message"),
    [
        ([{"text": "[MASK]", "word": "a"}], [], 1, "no column or field 'answer'"),
        ([{"text": "a"}], [], 1, "give --task score"),
        ([], [], 1, "no record that can be used"),
        ([{"text": "a", "answer": "a"}], [], 1, "line 1: Nothing is masked"),
        ([{"text": "[MASK]", "answer": "a"}], ["--fail-if-worse"], 2, "needs the baseline"),
        ([{"text": "[MASK]", "answer": "a"}], ["--weight", 1], 2, "--weight is for --task rank"),
        ([{"text": "[MASK]", "answer": "a"}], ["--model", "./absent"], 1, "absent"),
    ],
)
def test_mistakes_are_named(evaluate, records, flags, code, message):
    output = evaluate(records, *flags, code=code)
    assert message in output
    assert "Traceback" not in output


def test_perplexity_is_per_character_and_charges_unknown_ones(evaluate, bundle):
    texts, kinds = [*TEXTS, "𠮷𠮷𠮷"], ("bert", "xlm-roberta")
    report = evaluate([{"text": text} for text in texts], "--task", "score", "--json", models=kinds)
    for kind, model in zip(kinds, report["models"], strict=True):
        answers = ask(bundle(kind), [{"task": "score", "text": text} for text in texts])
        surprise = -sum(each["log_probability"] for each in answers)
        assert model["perplexity"] == pytest.approx(math.exp(surprise / len("".join(texts))), rel=1e-4)
        assert model["tokens_read"] == sum(len(each["tokens"]) * (len(each["tokens"]) + 2) for each in answers)
        assert model["unknown_characters"] >= 3 / len("".join(texts))
    other = report["models"][1]
    assert (other["worse"], "perplexity" in other["differences"], len(other["most_different"])) == (None, False, 5)
    assert "not comparable" in other["not_judged"]


@pytest.mark.parametrize("models", [("bert", "xlm-roberta"), ("xlm-roberta", "bert")])
def test_perplexities_of_different_tokens_neither_pass_nor_fail_a_model(evaluate, models):
    output = evaluate([{"text": text} for text in TEXTS], "--task", "score", "--fail-if-worse", models=models, code=1)
    (row,) = (line for line in output.splitlines() if line.startswith("Perplexity"))
    assert row.endswith("not comparable")
    error = output.partition("Error:")[2]
    assert all(part in error for part in ("cannot be judged against the baseline", "--task fill", "named 'answer'"))
    assert " than the baseline" not in output


def test_data_that_could_not_fail_any_model_does_not_pass_one(evaluate, bundle):
    flags, twice = ["--fail-if-worse"], ("bert", "bert")
    few = [{"text": text} for text in TEXTS[:5]]
    assert "too few records to show" in evaluate(few, "--task", "score", *flags, models=twice, code=1)
    ((best,),) = labels_of(bundle("bert"), ["雨が[MASK]"])
    right, wrong = ({"text": "雨が[MASK]", "answer": answer} for answer in (best[0], "無い語"))
    assert "that the baseline gets right" in evaluate([right] * 4 + [wrong] * 30, *flags, models=twice, code=1)
    assert "not clearly better or worse" in evaluate([right] * 8 + [wrong] * 30, *flags, models=twice)


def test_a_model_is_not_worse_than_itself_and_repeats_are_read_again(evaluate):
    records, flags = [{"text": text} for text in TEXTS], ("--task", "score", "--json")
    once = evaluate(records, *flags, "--fail-if-worse", models=("bert", "bert"))["models"][1]
    assert (once["worse"], once["not_judged"]) == (False, None)
    assert evaluate(records * 2, *flags)["models"][0]["tokens_read"] == 2 * once["tokens_read"]
    assert evaluate(records, *flags, "--sample", 7)["records"] == 7


def test_a_record_that_one_model_refuses_counts_for_none_but_refusals_are_worse(evaluate, bundle):
    """The model with byte pairs has many more tokens, so only it has one at this index."""
    ((best,),) = labels_of(bundle("bert"), ["雨が[MASK]"])
    shared, its_own = {"text": "雨が[MASK]", "answer": best[0]}, {"text": "𠮷𠮷𠮷", "mask_index": 9, "answer": "無い語"}
    records = [shared, *[its_own] * 8]
    report = evaluate(records, "--json", "--fail-if-worse", models=("roberta", "bert"), code=5)
    baseline, other = report["models"]
    assert (report["records"], report["bad"], baseline["refused"], len(other["refused"])) == (1, 0, [], 8)
    assert (other["top_1"], other["answered"], other["worse"]) == (1, 1 / 9, True)


def test_rank_gives_what_the_task_would_at_each_weight(evaluate, bundle):
    """The true order comes from priors plus 0.2 times the model's scores, so no weight far from that is as good."""
    chooser = random.Random(0)
    records = [
        {"texts": chooser.sample(TEXTS, 4), "priors": [*(chooser.gauss(0, 0.1) for _ in range(3)), "-Infinity"]}
        for _ in range(40)
    ]

    def firsts(weight):
        requests = [{"task": "rank", "per_token": True, "weight": weight, **each} for each in records]
        return [each["ranking"][0]["text"] for each in ask(bundle("bert"), requests)]

    truths = [*firsts(0.2)[:-1], "どれでもない文"]

    def figures(texts):
        distances = list(map(Levenshtein.distance, texts, truths))
        return distances.count(0) / 40, sum(distances) / len("".join(truths))

    data = [each | {"answer": truth} for each, truth in zip(records, truths, strict=True)]
    (model,) = evaluate(data, "--task", "rank", "--per-token", "--weight", 3, "--json")["models"]
    assert (model["top_1"], model["error_rate"]) == figures(firsts(3))
    assert (model["top_1_priors"], model["error_rate_priors"]) == figures(firsts(0))
    assert model["top_1_best_possible"] == 39 / 40 == figures(firsts(model["best_weight"]))[0]
    assert max(model["top_1"], model["top_1_priors"]) < model["top_1_tuned"]


@pytest.mark.parametrize("order", [1, -1])
def test_texts_that_the_model_cannot_tell_apart_earn_it_nothing_in_either_order(evaluate, order):
    records = [{"texts": ["雨が𠮷", "雨が𩸽"][::order], "priors": [0, 0], "answer": "雨が𠮷"}] * 2
    (model,) = evaluate(records, "--task", "rank", "--json")["models"]
    assert (model["top_1"], model["error_rate"], model["top_1_priors"]) == (0, 1 / 3, order == 1)


def test_a_weight_that_suits_only_one_record_is_not_tried_on_it(evaluate, bundle):
    (answer,) = ask(bundle("bert"), [{"task": "rank", "texts": TEXTS[:2]}])
    liked, other = (each["text"] for each in answer["ranking"])
    records = [{"texts": [other, liked], "priors": [0, -1], "answer": truth} for truth in (liked, other)]
    (model,) = evaluate(records, "--task", "rank", "--json")["models"]
    assert (model["top_1"], model["top_1_tuned"]) == (0.5, 0)


def test_corrects_figures_at_a_higher_threshold_are_those_of_a_run_at_it(evaluate):
    records = [{"text": text.replace("の", "を", 1), "answer": text} for text in TEXTS]
    flags = ("--task", "correct", "--confusion", "の|を|に|は|が", "--json")
    (low,), (high,) = (evaluate(records, *flags, "--threshold", each)["models"] for each in (0, 1))
    forecast = low["thresholds"][0]
    assert forecast.pop("threshold") == 1
    assert forecast == {name: high[name] for name in forecast}
    assert low["right_edits"] + low["wrong_edits"] > high["right_edits"] + high["wrong_edits"]
    assert low["error_rate_before"] == sum("の" in text for text in TEXTS) / len("".join(TEXTS))
    protected = [part for each in "のをにはが" for part in ("--protect", each)]
    (model,) = evaluate(records, *flags, "--threshold", 0, *protected)["models"]
    assert model["right_edits"] + model["wrong_edits"] == 0


def test_a_page_gets_the_answer_that_a_batch_job_gives_it(evaluate, anaume, bundle, tmp_path):
    page, flags = "\n".join(TEXTS * 2), ("--task", "correct", "--confusion", "の|を", "--threshold", 0)
    job = anaume("batch", write(tmp_path / "page.jsonl", [{"text": page}]), "-", "--model", bundle("bert"), *flags)
    answer = json.loads(job.stdout)
    (model,) = evaluate([{"text": page, "answer": answer["text"].replace("\n", "")}], *flags, "--json")["models"]
    assert (model["error_rate"], model["right_edits"]) == (0, len(answer["corrections"]))
    assert model["error_rate_before"] > 0


def test_a_store_is_refused_because_its_default_version_can_change(evaluate, bundle, tmp_path):
    store = make_store(tmp_path / "store", {"ja/1": bundle("bert")})
    assert "Name the version to measure" in evaluate([{"text": "雨"}], "--task", "score", "--model", store, code=1)


def test_sparse_counts_entries_and_needs_no_answer(evaluate, bundle, tmp_path):
    (path := tmp_path / "passages.txt").write_text("\n".join(TEXTS))
    sizes = [len(each["indices"]) for each in ask(bundle("bert"), [{"task": "sparse", "text": t} for t in TEXTS])]
    (model,) = evaluate(path, "--task", "sparse", "--json")["models"]
    assert (model["entries"], model["most_entries"]) == (sum(sizes) / len(sizes), max(sizes))
    assert "Entries per vector" in evaluate(path, "--task", "sparse", "--top-k", 3, models=("bert", "roberta"))
