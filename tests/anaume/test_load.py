"""`anaume.load`: the client's methods, with the model in this process."""

import gc
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from jupyter_client.manager import run_kernel

import anaume
from model_server.backends.onnx import OnnxBackend
from tests.support.services import wait_until
from tests.support.stores import make_store

CALLS = {
    "fill": ("雨が[MASK]", {"top_k": 3}),
    "score": ("雨が海", {"top_k": 2}),
    "rank": (["雨が海", "雨が山"], {}),
    "correct": ("雨が海", {"confusions": [["海", "山"]], "threshold": 0}),
    "sparse": ("雨が海", {"top_k": 3}),
    "sparse_many": (["雨が海", "山"], {"top_k": 3}),
    "tokenize": ("雨が海", {}),
    "fill_many": (["雨が[MASK]", "[MASK]が海"], {}),
}
LONG = "雨が降る。" * 800


def rounded(answer):
    return re.sub(r"-?\d+\.\d+(e-\d+)?", lambda number: f"{float(number[0]):.2g}", repr(answer))


def test_it_answers_and_refuses_as_the_service_does_and_opens_no_port(bundle, service):
    def listening():
        return [each for each in psutil.Process().net_connections() if each.status == "LISTEN"]

    before = listening()
    with anaume.load(bundle("ipadic")) as model, anaume.Client(service.url) as client:
        for method, (text, options) in CALLS.items():
            assert len({rounded(getattr(each, method)(text, **options)) for each in (model, client)}) == 1
        assert (model.info(), listening()) == (client.info(), before)
        for bad in ("雨", {"text": "[MASK]", "model": "other"}, {"text": "\ud800[MASK]"}, "雨" * 50_001):
            errors = [each.fill_many([bad], return_errors=True)[0] for each in (model, client)]
            assert len({(str(error), error.status, error.code) for error in errors}) == 1


def test_threads_each_get_their_own_answers(bundle):
    texts = [f"{number}の雨が[MASK]" for number in range(200)]
    with anaume.load(bundle("bert")) as model, ThreadPoolExecutor(16) as pool:
        for text, answer in zip(texts, pool.map(model.fill, texts), strict=True):
            assert answer.masks[0].candidates[0].sequence.startswith(text.removesuffix("[MASK]"))


@pytest.mark.anyio
async def test_a_store_loads_each_model_when_it_is_named_even_inside_an_event_loop(bundle, tmp_path):
    with anaume.load(make_store(tmp_path, {"ja/1": bundle("ipadic"), "en/2": bundle("roberta")})) as models:
        assert (models.info().models, models.info().available) == ([], ["en:2", "ja:1"])
        assert models.fill("a [MASK]", model="en").model == "en:2"


@pytest.mark.parametrize("how", ["close", "forget"])
def test_its_threads_end_with_it(bundle, how):
    before = set(threading.enumerate())
    model = anaume.load(bundle("bert"))
    model.score(LONG[:3000], context=2)
    assert set(threading.enumerate()) - before
    if how == "close":
        model.close()
        model.close()
        with pytest.raises(anaume.ServiceError, match="has been closed"):
            model.info()
    else:
        del model
        gc.collect()
    wait_until(lambda: not set(threading.enumerate()) - before, 30)


def test_closing_fails_the_calls_under_way(bundle, monkeypatch):
    run, under_way = OnnxBackend.run, threading.Event()
    with ThreadPoolExecutor(8) as pool:
        with anaume.load(bundle("bert")) as model:
            monkeypatch.setattr(OnnxBackend, "run", lambda *given: under_way.set() or run(*given))
            calls = [pool.submit(model.score, f"{number}{LONG[:3000]}") for number in range(8)]
            assert under_way.wait(60)
        assert "has been closed" in str(calls[-1].exception(60))


def test_a_script_survives_ctrl_c_is_told_of_a_fork_and_exits_without_closing(bundle):
    script = f"""
import anaume, os, signal, sys
model = anaume.load(sys.argv[1])
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.2)
try:
    model.score_many(f"{{number}}{LONG[:3000]}" for number in range(10**6))
except KeyboardInterrupt:
    print(len(model.fill("雨が[MASK]").labels), flush=True)
if not os.fork():
    try:
        model.info()
    except anaume.ServiceError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    result = subprocess.run([sys.executable, "-c", script, bundle("bert")], capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout[:40]) == (0, "5\nThis model was loaded by another proce"), result.stderr


def test_the_manuals_notebook_runs_in_a_real_kernel(checkpoint, tmp_path):
    page = Path(__file__).parents[2].joinpath("docs/client.md").read_text().split("## Without a server")[1]
    cells = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    name, shown = "google-bert/bert-base-multilingual-cased", []
    # A folder with a Hub model's name is used in its place.
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).symlink_to(checkpoint("bert"))
    env = os.environ | {"IPYTHONDIR": str(tmp_path / "ipython")}
    with run_kernel(cwd=tmp_path, env=env) as kernel:
        for cell in ["import asyncio; assert asyncio.get_running_loop()", *cells]:
            reply = kernel.execute_interactive(
                cell, timeout=300, output_hook=lambda each: shown.append(each["content"])
            )
            assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
    text = str(shown)
    assert (len(cells) >= 3, "Verifying" in text, "3/3" in text, "<table" in text) == (True, True, True, True)
    assert "'text' is required" in text.replace("\\'", "'")
