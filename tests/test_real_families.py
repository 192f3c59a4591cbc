"""The real ModernBERT, ALBERT and XLM-R, through both tiers."""

import functools
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import anaume
from tests.support.reference import assert_same, expected, pipeline, token_scores
from tests.support.services import serving
from tracing.options import TraceOptions
from tracing.trace import trace

pytestmark = pytest.mark.large

MODERNBERT, ALBERT = "answerdotai/ModernBERT-base", "albert/albert-base-v2"
# Model-written.
STORY = (
    "The ferry left the harbour at six, while the town was still asleep. Gulls followed it past the lighthouse. "
    "By noon the wind had turned, and the passengers went below to drink tea and play cards. "
)
TEXTS = [
    "The capital of France is [MASK].",
    "[MASK]",
    "She [MASK] a cup of [MASK] this morning.",
    "Café owners  rarely [MASK],\nand 東京 is far.",
    f"{STORY * 2}At last they reached the [MASK].",
]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with ExitStack() as stack:

        @functools.cache
        def connect(model):
            stack.callback(shutil.rmtree, out := tmp_path_factory.mktemp("real"))
            trace(model, out, TraceOptions(precision="fp32"))
            service = stack.enter_context(serving(out, ANAUME_CACHE_SIZE="0"))
            return stack.enter_context(anaume.Client(service.url))

        yield connect


@pytest.mark.parametrize(("model", "lengths"), [(MODERNBERT, [300, 2_000]), (ALBERT, [])])
def test_answers_equal_the_pipeline_alone_and_under_mixed_load(client, model, lengths):
    tokenizer, texts = pipeline(model).tokenizer, TEXTS.copy()
    for length in lengths:
        story = tokenizer.decode(tokenizer(STORY * 60, add_special_tokens=False)["input_ids"][: length - 12])
        texts.append(f"The [MASK] began. {story}. It was a [MASK].")
    fill = client(model).fill
    with ThreadPoolExecutor(16) as pool:
        answers = [*map(fill, texts), *pool.map(fill, TEXTS + texts)]
    for text, answer in zip(texts + TEXTS + texts, answers, strict=True):
        assert not answer.truncated
        assert_same(answer.model_dump(), expected(model, text))


@pytest.mark.parametrize("model", [MODERNBERT, ALBERT])
def test_every_task(client, model):
    asked, good = client(model), "The dogs are playing in their garden."
    assert [each.log_probability for each in asked.score(good).tokens] == pytest.approx(
        token_scores(model, good), abs=1e-3
    )
    assert asked.rank([good.replace("are", "is"), good]).ranking[0].text == good
    assert asked.correct(good.replace("their", "there"), confusions=[["their", "there"]], threshold=3).text == good
    assert "paris" in [word.lower() for word in asked.fill(TEXTS[0], whole_word=True).labels]
    assert asked.fill(TEXTS[0], targets=["Tokyo", "Paris"]).labels[0] == "Paris"


def test_xlm_r_mends_what_is_too_doubtful_for_multilingual_bert_and_leaves_names(client):
    names = "渡邊さんと齋藤さんは髙橋工務店で働いている。"
    texts = {
        "鍵盤楽器の演奏には五線庶を使う。": "鍵盤楽器の演奏には五線譜を使う。",  # The two do not look alike.
        "来月から新しいシスムの運用が始まります。": "来月から新しいシステムの運用が始まります。",
        names: names,
    }
    assert [each.text for each in client("FacebookAI/xlm-roberta-base").correct_many([*texts])] == [*texts.values()]
