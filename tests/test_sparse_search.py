"""The manual's example of search with Qdrant, and the real model that it names."""

import re
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.checkpoints import SENTENCES
from tests.support.engine import asking
from tests.support.sparse import REAL, TOLERANCES, assert_vector, save_sparse, vectors
from tracing.options import TraceOptions
from tracing.trace import trace

# Model-written.
PASSAGES = [
    "The boat to the island departs every morning at six, and comes back before dark.",
    "Bake the loaf for forty minutes, until the crust is brown.",
    "The library beside the station is open until nine on weekdays.",
    "After the storm had passed, the villagers walked down to the river to see what was left of the bridge.",
]


def run_example(passages, capsys):
    """In the working folder. Returns the hits that it prints."""
    (example,) = re.findall(
        r"```python\n(.*?)```", Path(__file__).parents[1].joinpath("docs/tasks.md").read_text(), re.S
    )
    Path("passages.txt").write_text("\n\n".join(passages), "utf-8")
    Path("example.py").write_text(example)
    capsys.readouterr()
    runpy.run_path("example.py")
    return [(float(score), text) for score, text in re.findall(r"^(\S+) (.*)$", capsys.readouterr().out, re.M)]


def test_the_manuals_example_ranks_as_sentence_transformers_does(checkpoint, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # A folder with a Hub model's name is used in its place.
    source, passages = (
        save_sparse(checkpoint("bert"), tmp_path / REAL, with_table=True),
        [each[:20] for each in SENTENCES[:8]],
    )
    (query,) = vectors(source, ["When does the ferry leave?"], "query")
    scores = [sum(value * each.get(index, 0) for index, value in query.items()) for each in vectors(source, passages)]
    best = sorted(zip(scores, passages, strict=True), reverse=True)[:3]
    assert run_example(passages, capsys) == [(pytest.approx(score, abs=0.06), text) for score, text in best]


@pytest.mark.large
@pytest.mark.parametrize("target", ["native", "onnx"])
def test_a_real_model_matches_alone_and_under_mixed_load(tmp_path, target):
    trace(REAL, tmp_path, TraceOptions(target=target))
    texts = [
        *PASSAGES,
        " ".join(PASSAGES * 5),
        "Café owners  rarely agree,\nand 東京 is far.",
        "Currently New York is rainy.",
    ]
    requests = [{"task": "sparse", "text": text} for text in texts]
    mixed = [each for request in requests for each in (request, {"text": "It is [MASK]."})]
    with asking(tmp_path, cache_size=0) as answer, ThreadPoolExecutor(8) as callers:
        alone, loaded = [*map(answer, requests)], [*callers.map(answer, mixed)][::2]
        query = answer({"task": "sparse", "text": "What's the weather in ny now?", "query": True})
    for ours, theirs in zip(alone + loaded, vectors(REAL, texts) * 2, strict=True):
        assert_vector(ours, theirs, TOLERANCES[target])
    rainy = dict(zip(alone[-1]["indices"], alone[-1]["values"], strict=True))
    score = sum(value * rainy.get(index, 0) for index, value in zip(query["indices"], query["values"], strict=True))
    assert score == pytest.approx(17.5307, abs=0.005)  # The figure on the model's card.
