"""The release that docs/store.md describes: trace, evaluate, stage, switch and roll back."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby

import httpx
import torch
import transformers

from tests.support.checkpoints import MAX_TOKENS, SENTENCES
from tests.support.forks import both_tiers
from tests.support.services import wait_until
from tests.support.stores import ADMIN_KEY

TEXTS = [each for each in SENTENCES if len(each) < 40]


def train(start, out, backwards):
    """Too high a rate would also ruin it, but its huge weights could then fail the check of tracing on some CPUs."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(start)
    model = transformers.AutoModelForMaskedLM.from_pretrained(start).train()
    rows = [tokenizer(text, truncation=True, max_length=MAX_TOKENS) for text in TEXTS]
    collate = transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.3)
    optimizer = torch.optim.Adam(model.parameters(), 0.005, maximize=backwards)
    for _ in range(15):
        optimizer.zero_grad()
        model(**collate(rows)).loss.backward()
        optimizer.step()
    model.save_pretrained(shutil.copytree(start, out))
    return out


@contextmanager
def under_load(service):
    """Yields each caller's growing list of the models that answered it. A failed request fails the block."""
    stop, answered = threading.Event(), [[] for _ in range(4)]

    def call(models):
        with httpx.Client(base_url=service.url, trust_env=False, timeout=120) as client:
            while not stop.is_set():
                response = client.post("/invocations", json={"text": f"雨が{len(models)}回[MASK]"})
                models.append(response.json()["model"] if response.status_code == 200 else response.text)

    with ThreadPoolExecutor(len(answered)) as pool:
        callers = [pool.submit(call, models) for models in answered]
        try:
            yield answered
        finally:
            stop.set()
            for caller in callers:
                caller.result()


def test_a_ruined_model_is_stopped_and_a_good_one_is_released_and_rolled_back(anaume, checkpoint, tmp_path):
    def run(*arguments, code=0):
        done = anaume(*arguments, cwd=tmp_path, env={"ANAUME_ADMIN_KEY": ADMIN_KEY})
        assert done.returncode == code, done.stderr
        return done

    def evaluate(candidate, *flags, code=0):
        models = ["--model", "store/ja/1", "--model", candidate]
        return run("eval", "sentences.txt", "--task", "score", *models, "--fail-if-worse", *flags, code=code)

    (tmp_path / "sentences.txt").write_text("\n".join(TEXTS))
    run("trace", checkpoint("bert"), "--out", "store/ja/1")
    for name in ("good", "ruined"):
        run("trace", train(checkpoint("bert"), tmp_path / f"{name}-checkpoint", name == "ruined"), "--out", name)

    stopped = evaluate("ruined", code=5)
    assert "ruined is worse than the baseline, store/ja/1." in stopped.stdout
    assert "Error: ruined is worse" in stopped.stderr
    _, good = json.loads(evaluate("good", "--json").stdout)["models"]
    assert good["differences"]["perplexity"]["verdict"] == "better"

    with (
        both_tiers(tmp_path / "store", ANAUME_ADMIN_KEY=ADMIN_KEY, ANAUME_CACHE_SIZE="0") as service,
        under_load(service) as answered,
    ):

        def all_get(model):
            wait_until(lambda: all(each[-3:] == [model] * 3 for each in answered))

        all_get("ja:1")
        (tmp_path / "good").rename(tmp_path / "store/ja/2")
        run("models", "load", "ja:2", "--url", service.url)
        assert "ja:2" in run("fill", "雨が[MASK]", "--model", "ja:2", "--url", service.url).stdout
        assert {model for each in answered for model in each} == {"ja:1"}
        run("models", "use", "ja:2", "--url", service.url)
        run("models", "unload", "ja:1", "--url", service.url)
        all_get("ja:2")
        run("models", "use", "ja:1", "--url", service.url)
        all_get("ja:1")
    assert all([model for model, _ in groupby(each)] == ["ja:1", "ja:2", "ja:1"] for each in answered)
