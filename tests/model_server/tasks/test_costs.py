"""Every task states its cost, is cached, stops when its caller leaves, and holds few passes at once."""

import httpx
import pytest

from anaume.api.requests import parse_request
from anaume.settings import EngineSettings
from model_server.items import chars_to_tokenize
from model_server.model import Model
from model_server.tasks import TASKS
from model_server.tasks.base import STEP_TOKENS
from tests.support.checkpoints import MAX_TOKENS, SENTENCES
from tests.support.reference import assert_error
from tests.support.services import wait_until

LONG = "".join(SENTENCES[:12])


def requests(text):
    return {
        "score": {"task": "score", "text": text},
        "rank": {"task": "rank", "texts": [text, text[1:], text]},
        "correct": {"task": "correct", "text": text, "threshold": 10},
        "confusions": {"task": "correct", "text": text, "threshold": 10, "confusions": [[*"のにはがを"], [*"かた"]]},
        "whole word": {"text": text, "span": [3, 5], "whole_word": True},
    }


@pytest.fixture(scope="module")
def model(bundle):
    return Model.load(bundle("ipadic"), EngineSettings())


def run(model, request):
    """The tokens that it stated, and those of each step."""
    task_type = TASKS[request.get("task", "fill")]
    task = task_type(model, parse_request(task_type.request_type, request), False)
    steps, sizes, results = task.run(), [], None
    try:
        while True:
            passes = steps.send(results)
            sizes.append(sum(len(each.ids) for each in passes))
            results = {key: each for packed in model.packer.pack_all(passes) for key, each in model.run(packed).items()}
    except StopIteration:
        return task.tokens, sizes


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [("score", 1, 1), ("rank", 1, 1), ("correct", 0.5, 1.5), ("confusions", 0.5, 1.5), ("whole word", 0.1, 1)],
)
def test_the_stated_cost_is_what_the_model_reads_a_step_at_a_time(model, name, least, most):
    stated, steps = run(model, requests(LONG)[name])
    assert least * stated <= sum(steps) <= most * stated
    assert max(steps) < STEP_TOKENS + MAX_TOKENS


def cost(model, **request):
    stated, steps = run(model, request)
    assert stated == sum(steps)
    return stated


@pytest.mark.parametrize("options", [{}, {"context": 8}, {"method": "word-l2r"}, {"prefix": LONG}])
def test_an_approximate_score_states_a_cost_that_is_lower_and_linear(model, options):
    once, four_times = (cost(model, task="score", text=LONG * n, approximate=True, **options) for n in (1, 4))
    assert four_times < 4.2 * once
    assert once < cost(model, task="score", text=LONG, **options)


def test_an_approximate_rank_reads_only_around_the_changes(model):
    def reads(*texts):
        return cost(model, task="rank", texts=[LONG, *texts], approximate=True)

    assert reads() == reads(LONG) == 0
    # A window for the new token, and in both texts for the two beside it. The other end costs as much again.
    assert (reads(f"雨 {LONG}"), reads(f"雨 {LONG} 雨")) == (5 * MAX_TOKENS, 10 * MAX_TOKENS)


def test_a_whole_word_reads_its_text_at_most_25_times(model):
    request = {"text": SENTENCES[0], "span": [3, 5]}
    _, steps = run(model, request | {"whole_word": True})
    # A word of four tokens makes the text three tokens longer.
    assert sum(steps) <= 25 * (cost(model, **request) + 3)


def test_a_long_prefix_counts_as_large_work():
    for request in ({"task": "score", "text": "雨"}, {"task": "rank", "texts": ["雨"]}):
        assert chars_to_tokenize(request | {"prefix": "海" * 9_999}) == 10_000


def test_long_replacements_for_unknown_characters_are_counted(model):
    group = ["😀" * 30, *(sentence[:20] for sentence in SENTENCES[:9])]
    stated, steps = run(model, {"task": "correct", "text": "😀" * 30, "confusions": [group]})
    assert 0.5 * stated <= sum(steps) <= 1.5 * stated


def test_a_short_text_with_many_possible_edits_counts_as_large_work():
    request = {"task": "correct", "text": "あ" * 900, "confusions": [["あ", *map(str, range(99))]]}
    assert chars_to_tokenize(request) > 10_000


@pytest.mark.parametrize("name", ["correct", "confusions"])
def test_the_cost_of_a_correction_is_linear_in_the_length(model, name):
    once, four_times = (sum(run(model, requests(LONG[:150] * times)[name])[1]) for times in (1, 4))
    assert four_times < 4.5 * once


def test_each_is_computed_once_and_stops_when_its_caller_leaves(tiers):
    model, gateway = tiers(cache_size=100, batch_tokens=64)
    for request in requests(SENTENCES[0]).values():
        before = len(model.backend.batches)
        model.backend.hold()
        with pytest.raises(httpx.ReadTimeout):
            gateway.client.post("/invocations", json=request, timeout=0.2)
        wait_until(lambda: not model.queue.tokens)
        model.backend.open.set()
        assert len(model.backend.batches) <= before + 1
        first, computed = gateway.post(request).json(), len(model.backend.batches)
        assert computed > before + 2
        assert (gateway.post(request).json(), len(model.backend.batches)) == (first, computed)


def test_a_text_too_long_to_score_in_time_is_refused_at_once_with_advice(tiers):
    model, gateway = tiers(tokens_a_second=100)
    assert_error(gateway.post({"task": "score", "text": LONG}), 422, "limit_exceeded", "set 'context'")
    for approximate in (False, True):
        request = {"task": "score", "text": LONG, "prefix": LONG, "approximate": approximate}
        refused = gateway.post(request, **{"X-Request-Timeout": "1"})
        assert_error(refused, 422, "limit_exceeded", "shorten 'prefix'")
    assert model.backend.texts_run == 0
    assert gateway.post({"task": "score", "text": LONG, "context": 3}).status_code == 200
    assert gateway.post({"task": "score", "text": LONG, "approximate": True}).status_code == 200


def test_a_long_unknown_word_that_no_edit_can_mend_costs_nothing(bundle):
    text = "".join(map(chr, range(0x3042, 0x308A))) + "😀"
    stated, steps = run(
        Model.load(bundle("bert"), EngineSettings()), {"task": "correct", "text": text, "confusions": [[*"あお"]]}
    )
    assert stated == sum(steps) == 0
