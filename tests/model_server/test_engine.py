import json
import signal
import subprocess
import sys
import time
from typing import Literal

import numpy as np
import psutil
import pytest
from pydantic import BaseModel

from anaume.api.requests import TextRequest
from anaume.errors import InvalidRequest, LimitExceeded, UnknownModel
from anaume.settings import EngineSettings
from model_server.engine import Engine
from model_server.model import Model
from model_server.passes import Pass
from model_server.tasks import TASKS
from model_server.tasks.base import Task
from tests.support.services import wait_until

pytestmark = pytest.mark.anyio
REQUEST = {"text": "雨が[MASK]"}


@pytest.fixture
async def engine(bundle):
    settings = EngineSettings(queue_tokens=16, cache_size=0)
    made = Engine(Model.load(bundle("bert"), settings), settings)
    async with made.running():
        yield made


async def answered(engine, content, **options):
    return json.loads((await engine.answer(content, **options)).json)


async def test_answers_are_shaped_as_what_was_asked(engine):
    one, array = await answered(engine, REQUEST), await answered(engine, [REQUEST | {"top_k": 2}, REQUEST])
    assert [each["labels"] for each in array] == [one["labels"][:2], one["labels"]]
    with pytest.raises(InvalidRequest, match=r"^Array item 1: Nothing is masked"):
        await engine.answer([REQUEST, {"text": "雨"}])


@pytest.mark.parametrize("cache_size", [0, 100])
async def test_an_array_can_have_an_error_in_the_place_of_each_bad_item(bundle, cache_size):
    settings = EngineSettings(cache_size=cache_size)
    engine = Engine(Model.load(bundle("bert"), settings), settings)
    bad = [7, {"text": "雨"}, {"text": "雨"}, REQUEST | {"model": "typo"}, REQUEST | {"top_k": 10**6}]
    async with engine.running():
        answers = await answered(engine, [each for item in bad for each in (item, REQUEST)], return_errors=True)
        alone = await answered(engine, REQUEST, return_errors=True)
        assert [each["labels"] for each in answers[1::2]] == [alone["labels"]] * 5
        assert [each["code"] for each in answers[::2]] == ["invalid_request"] * 3 + ["unknown_model", "limit_exceeded"]
        assert answers[2]["error"].startswith("Nothing is masked")
        with pytest.raises(InvalidRequest):
            await engine.answer({"text": "雨"}, return_errors=True)
        with pytest.raises(UnknownModel):
            await engine.answer([REQUEST], model="typo", return_errors=True)


async def test_cached_answers_count_towards_the_limit_on_a_response(bundle):
    engine, request = Engine(Model.load(bundle("bert"), EngineSettings()), EngineSettings()), REQUEST | {"top_k": 1_000}
    async with engine.running():
        await engine.answer(request)
        with pytest.raises(LimitExceeded, match="16,000,000 characters"):
            await engine.answer([request] * 2_000)


class FirstTokenRequest(TextRequest):
    task: Literal["first"]


class FirstTokenAnswer(BaseModel):
    probability: float


class FirstToken(Task):
    """How likely a text's first token is."""

    request_type, answer_type = FirstTokenRequest, FirstTokenAnswer

    def __init__(self, model, request, as_pipeline):
        spec, (first, *others) = model.tokenizer.spec, [piece.id for piece in model.tokenizer.split(request.text)]
        self._pass = Pass(np.array([spec.start_id, spec.mask_id, *others, spec.end_id]), [1], 0, [first])
        self.tokens, self.answer_chars = len(self._pass.ids), 40

    @staticmethod
    def chars_to_tokenize(request):
        return len(str(request.get("text")))

    def run(self):
        results = yield [self._pass]
        return FirstTokenAnswer(probability=np.exp(results[self._pass][0].named[0]))


async def test_a_new_task_is_one_class_and_one_row(engine, monkeypatch):
    monkeypatch.setitem(TASKS, "first", FirstToken)
    requests = [{"task": "first", "text": "雨が降る"}, {"text": "雨が降る", "mask_index": 1, "targets": ["雨"]}]
    first, fill = await answered(engine, requests)
    assert first["probability"] == pytest.approx(fill["masks"][0]["candidates"][0]["score"], rel=1e-4)


PAUSED = """
import asyncio, os, signal, sys, threading
from pathlib import Path
from anaume.settings import EngineSettings
from model_server.engine import Engine
from model_server.model import Model

settings = EngineSettings(hang_timeout=1)
model = Model.load(Path(sys.argv[1]), settings)
engine, run, may_finish = Engine(model, settings), model.run, threading.Event()

def run_across_a_pause(packed):
    os.kill(os.getpid(), signal.SIGSTOP)
    may_finish.wait()
    return run(packed)

async def main():
    async with engine.running(lambda: os._exit(70)):
        answer = asyncio.ensure_future(engine.answer({"text": "A [MASK]."}))
        while not engine.scheduler.longest_running:
            await asyncio.sleep(0.01)
        try:
            engine.check_ready()
        finally:
            may_finish.set()
        await answer

model.run = run_across_a_pause
asyncio.run(main())
"""


def test_a_pause_of_the_process_is_not_taken_for_a_stuck_batch(bundle):
    with subprocess.Popen([sys.executable, "-c", PAUSED, bundle("bert")]) as process:
        wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
        time.sleep(2.5)  # The pause itself, which is over twice the hang timeout.
        process.send_signal(signal.SIGCONT)
        assert process.wait(60) == 0
