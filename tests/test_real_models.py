"""Downloaded models, traced by the command and asked through both tiers."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from hypothesis import example, given, settings
from hypothesis import strategies as st

from anaume.errors import DownloadError
from tests.support.blanks import assert_blanks_agree, whole_texts, whole_tokens
from tests.support.checkpoints import SENTENCES
from tests.support.engine import ask
from tests.support.reference import MULTILINGUAL, assert_same, expected, token_scores
from tests.support.services import ANAUME, clean_environment, serving
from tracing.options import TraceOptions
from tracing.trace import trace

pytestmark = pytest.mark.large

DEFAULT = "tohoku-nlp/bert-base-japanese-whole-word-masking"
TEXTS = [
    "日本の首都は東[MASK]です。",
    "Paris is the [MASK] of France.",
    "[MASK]",
    "[MASK]で[MASK]を買う",
    *(f"{sentence[:5]}[MASK]{sentence[6:]}" for sentence in SENTENCES[:12]),
    "".join(SENTENCES[:5]) + "明日は[MASK]だ。",
    "空は[MASK]い。" + "".join(SENTENCES[5:19]),
]


@pytest.fixture(scope="module")
def client(anaume):
    traced = anaume("trace", MULTILINGUAL, "--precision", "fp32")
    assert traced.returncode == 0, traced.stderr
    assert "Score error" in traced.stdout
    with serving(MULTILINGUAL, "--precision", "fp32") as service:
        (info,) = service.client.get("/info").json()["models"]
        assert (info["target"], len(info["revision"])) == ("onnx", 40)
        yield service.client


def fill(client, **request):
    return client.post("/invocations", json=request).raise_for_status().json()


def test_the_capital_is_tokyo(client):
    answer = fill(client, text="日本の首都は東[MASK]です。")
    assert answer["labels"][0] == "京"
    assert answer["masks"][0]["candidates"][0]["sequence"] == "日本の首都は東京です。"
    assert answer["model"] == "bert-base-multilingual-cased:1"


def test_a_whole_word_can_be_longer_than_one_token(client):
    candidates = fill(client, text="日本の首都は[MASK]です。", whole_word=True)["masks"][0]["candidates"]
    assert {each["token_str"]: len(each["tokens"]) for each in candidates}["東京"] == 2


def test_look_alikes_are_corrected_and_a_clean_text_is_not(client):
    clean = "毎朝コーヒーを飲んでから、会社へ行く。"
    answer = fill(client, task="correct", text="毎朝コ一ヒ一を飲んでがら、会社へ行く。")
    assert (answer["text"], [each["start"] for each in answer["corrections"]]) == (clean, [3, 5, 10])
    # The second has a word that is one token, beside a look-alike that is two. The third has a rare loanword.
    for text in (clean, "必要があることに注意してください。", "日付の比較は、ロケールを考慮しません。"):
        assert fill(client, task="correct", text=text)["corrections"] == []


@pytest.mark.parametrize(
    ("text", "true"),
    [
        ("コ一ヒーを飲む", "コーヒーを飲む"),
        ("コ一\nヒーを飲む", "コー\nヒーを飲む"),
        ("コ\u2f00ヒーを飲む", "コーヒーを飲む"),
        ("コ一ヒー😀を飲む", "コーヒー😀を飲む"),
        ("来月 から システム の 運用 が 始まり ます 。", None),
        ("このデータはサーバ\nーに保存されます。", None),
        ("天皇陸下が式典に出席された。", "天皇陛下が式典に出席された。"),
        ("新しいパバージョンを公開しました。", "新しいバージョンを公開しました。"),
        ("The quick brown fox\njumps over the lazy dog.", None),
    ],
)
def test_scanning_errors_are_mended_in_the_text_as_it_was_laid_out(client, text, true):
    assert fill(client, task="correct", text=text)["text"] == (true or text)


def test_scores_equal_brute_force(client):
    ours = [each["log_probability"] for each in fill(client, task="score", text="犬が走る。")["tokens"]]
    assert ours == pytest.approx(token_scores(MULTILINGUAL, "犬が走る。"), abs=1e-3)


def test_answers_equal_the_pipeline_alone(client):
    for text in TEXTS:
        assert_same(fill(client, text=text), expected(MULTILINGUAL, text))


def test_answers_equal_the_pipeline_under_mixed_load(client):
    with ThreadPoolExecutor(24) as pool:
        answers = list(pool.map(lambda text: fill(client, text=text), TEXTS * 3))
    for text, answer in zip(TEXTS * 3, answers, strict=True):
        assert_same(answer, expected(MULTILINGUAL, text))


@pytest.mark.parametrize("word", ["京", "猫"])
def test_the_word_at_mask_index_is_hidden(client, word):
    answer = fill(client, text=f"日本の首都は東{word}です。", mask_index=8)
    assert_same(answer, expected(MULTILINGUAL, "日本の首都は東[MASK]です。"))


COFFEE = "私はコーヒーを飲みます。"


@settings(max_examples=12)
@given(text=whole_texts, choice=st.integers(0, 99))
@example(text=COFFEE, choice=3)
def test_any_token_is_the_same_blank_by_index_by_span_and_as_a_target(client, text, choice):
    if tokens := whole_tokens(client.post("/tokenize", json={"text": text}).json()["tokens"]):
        token = tokens[choice % len(tokens)]
        assert_blanks_agree(lambda each: client.post("/invocations", json=each).json(), MULTILINGUAL, text, token)


def test_a_look_alike_inside_a_word_loses_however_the_blank_is_marked(client):
    for blank in ({"mask_index": 4}, {"span": [3, 4]}):
        for options, label in (({}, "##ー"), ({"targets": ["ー", "一"]}, "ー")):
            best = fill(client, text=COFFEE, **blank, **options)["masks"][0]["candidates"][0]
            assert (best["token_str"], best["sequence"]) == (label, COFFEE)
            assert best["score"] == pytest.approx(0.994, abs=1e-3)
    typed, misread = COFFEE.replace("ー", "[MASK]", 1), COFFEE.replace("ー", "一", 1)
    for request in ({"text": typed}, {"text": misread, "span": [3, 4]}):
        best = fill(client, **request, targets=["ー", "一"])["masks"][0]["candidates"][0]
        assert (best["sequence"], best["share"]) == (COFFEE, pytest.approx(1, abs=0.01))
    alone = fill(client, text=typed, targets=["ー"])["masks"][0]["candidates"][0]
    assert alone["score"] == pytest.approx(0.994, abs=1e-3)


def test_words_get_their_spaces_and_japanese_gets_none(client):
    assert fill(client, text="I live in [MASK][MASK].", joint=True)["fills"][0]["sequence"] == "I live in the city."
    best = fill(client, text="The [MASK]s are red.")["masks"][0]["candidates"][0]
    assert best["sequence"] == f"The {best['token_str']}s are red."
    for text in ("日本の首都は[MASK][MASK]です。", "約[MASK]kmの道"):
        assert not any(" " in each["sequence"] for each in fill(client, text=text, joint=True)["fills"])


def test_roberta_from_its_vocabulary_and_merges_alone(tmp_path):
    files = ["config.json", "model.safetensors", "vocab.json", "merges.txt"]
    (tmp_path / "bare").mkdir()
    for name in files:
        (tmp_path / "bare" / name).symlink_to(hf_hub_download("FacebookAI/roberta-base", name))
    trace(str(tmp_path / "bare"), tmp_path / "out", TraceOptions(target="torchscript"))
    requests = [
        {"text": "She drank a cup of <mask> this morning."},
        {"text": "I like<mask>."},
        {"text": "The film was <mask>.", "targets": ["Ġgood", "Ġbad"]},
        {"text": "She moved to <mask><mask> last year.", "joint": True},
    ]
    *answers, moved = ask(tmp_path / "out", requests)
    drank, like, film = (answer["masks"][0]["candidates"] for answer in answers)
    assert (drank[0]["token_str"], drank[0]["score"]) == (" coffee", pytest.approx(0.70, abs=0.01))
    assert like[0]["sequence"] == "I like it."
    assert [each["score"] for each in film] == pytest.approx([0.0096, 0.0013], abs=1e-4)
    assert film[0]["sequence"] == "The film was good."
    assert moved["fills"][0]["sequence"] == "She moved to Los Angeles last year."
    shutil.rmtree(tmp_path / "out")


def test_the_readmes_examples(client):
    readme = (
        (Path(__file__).parents[1] / "README.md").read_text().replace("http://127.0.0.1:8080", str(client.base_url))
    )
    env = clean_environment({"ANAUME_URL": str(client.base_url), "PATH": f"{Path(ANAUME).parent}:{os.environ['PATH']}"})
    commands = re.findall(r"^(?:curl|anaume fill) .*", readme, re.MULTILINE)
    outputs = [subprocess.check_output(command, shell=True, env=env, text=True) for command in commands]
    assert json.loads(outputs[0])["labels"][0] == "雪"
    assert len(outputs) > 1
    assert all("bert-base-multilingual-cased:1" in output for output in outputs)
    (program,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == re.findall(r"  # (.*)", program)


def test_the_default_model_gives_the_published_answer(anaume, tmp_path):
    traced = anaume("trace", DEFAULT, "--out", tmp_path, "--precision", "fp32")
    if traced.returncode == DownloadError.exit_code:
        pytest.skip(traced.stderr.splitlines()[-1])
    assert traced.returncode == 0, traced.stderr
    published = {"遊び": (8496, 0.2534), "冒険": (6219, 0.0886), "狩り": (11899, 0.0828)}
    published |= {"釣り": (8639, 0.0713), "調査": (1233, 0.0364)}
    with serving(tmp_path) as service:
        answer = fill(service.client, text="お爺さんは森に狩りへ出かける", mask_index=7)
    (mask,) = answer["masks"]
    assert (mask["start"], mask["end"], answer["labels"]) == (7, 9, list(published))
    for candidate, (token, score) in zip(mask["candidates"], published.values(), strict=True):
        assert (candidate["token"], candidate["score"]) == (token, pytest.approx(score, abs=2e-4))
