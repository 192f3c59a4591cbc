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

from anaume.errors import DownloadError
from benchmarks.services import ANAUME, clean_environment, serving
from tests.support.checkpoints import SENTENCES
from tests.support.reference import MULTILINGUAL, assert_same, expected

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


@pytest.fixture(scope="module", params=["onnx", "torchscript"])
def client(request, anaume, tmp_path_factory):
    out = tmp_path_factory.mktemp("multilingual")
    traced = anaume("trace", MULTILINGUAL, "--out", out, "--target", request.param)
    assert traced.returncode == 0, traced.stderr
    assert "Score error" in traced.stdout
    with serving(out) as service:
        (info,) = service.client.get("/info").json()["models"]
        assert (info["target"], len(info["revision"])) == (request.param, 40)
        yield service.client
    shutil.rmtree(out)


def fill(client, **request):
    return client.post("/invocations", json=request).raise_for_status().json()


def test_the_capital_is_tokyo(client):
    answer = fill(client, text="日本の首都は東[MASK]です。")
    assert answer["labels"][0] == "京"
    assert answer["masks"][0]["candidates"][0]["sequence"] == "日本の首都は東京です。"
    assert answer["model"] == "bert-base-multilingual-cased:1"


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


def test_the_readmes_examples(client):
    readme = (
        (Path(__file__).parents[1] / "README.md").read_text().replace("http://127.0.0.1:8080", str(client.base_url))
    )
    env = clean_environment({"ANAUME_URL": str(client.base_url), "PATH": f"{Path(ANAUME).parent}:{os.environ['PATH']}"})
    commands = re.findall(r"^(?:curl|anaume fill) .*", readme, re.MULTILINE)
    outputs = [subprocess.check_output(command, shell=True, env=env, text=True) for command in commands]
    assert json.loads(outputs[0])["labels"][0] == "京"
    assert len(outputs) > 1
    assert all("bert-base-multilingual-cased:1" in output for output in outputs)
    (program,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == re.findall(r"  # (.*)", program)


def test_the_default_model_gives_the_published_answer(anaume, tmp_path):
    traced = anaume("trace", DEFAULT, "--out", tmp_path)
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
