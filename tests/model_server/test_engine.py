import asyncio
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

import anaume
from anaume.api.requests import TextRequest
from anaume.errors import InvalidRequest, Overloaded
from anaume.settings import EngineSettings, ModelServerSettings
from model_server.engine import Engine
from model_server.model import Model
from model_server.scheduling.packing import Pass
from model_server.server import open_registry
from model_server.tasks import TASKS
from model_server.tasks.base import Task
from tests.support.gated import GatedBackend
from tests.support.services import wait_until
from tests.support.stores import make_store

pytestmark = pytest.mark.anyio
REQUEST = {"text": "雨が[MASK]"}


@pytest.fixture
async def engine(bundle):
    settings = EngineSettings(queue_tokens=16, cache_size=0)
    made = Engine(Model.load(bundle("bert"), settings), settings)
    async with made.running():
        yield made


async def test_answers_are_typed_and_shaped_as_what_was_asked(engine):
    one, array = await engine.answer(REQUEST), await engine.answer([REQUEST | {"top_k": 2}, REQUEST])
    assert [(type(each), len(each.labels)) for each in array.answers] == [
        (anaume.FillAnswer, 2),
        (anaume.FillAnswer, 5),
    ]
    assert json.loads(one.json)["labels"] == json.loads(array.json)[1]["labels"] == one.answers[0].labels
    with pytest.raises(InvalidRequest, match=r"^Array item 1: Nothing is masked"):
        await engine.answer([REQUEST, {"text": "雨"}])


async def test_it_refuses_by_itself_when_full_and_frees_the_room(engine):
    (model,) = engine.registry.models
    model.backend = backend = GatedBackend(model.backend)
    backend.hold()
    calls = [asyncio.create_task(engine.answer(REQUEST)) for _ in range(12)]
    await asyncio.wait(calls[8:], timeout=30)
    backend.open.set()
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert [isinstance(each, Overloaded) for each in outcomes] == [False] * 8 + [True] * 4
    assert engine.scheduler.held == 0


async def test_a_flood_for_one_model_leaves_room_for_another(bundle, tmp_path):
    settings = ModelServerSettings(queue_tokens=16, cache_size=0)
    store = make_store(tmp_path, {"flooded/1": bundle("bert"), "calm/1": bundle("bert")})
    engine = Engine(await asyncio.to_thread(open_registry, store, settings), settings)
    model = engine.registry.find("flooded").model
    model.backend = backend = GatedBackend(model.backend)
    backend.hold()
    async with engine.running():
        flood = [asyncio.create_task(engine.answer(REQUEST, "flooded")) for _ in range(12)]
        await asyncio.wait(flood[8:], timeout=30)
        calm = [asyncio.create_task(engine.answer(REQUEST, "calm")) for _ in range(9)]
        await asyncio.wait(calm[8:], timeout=30)
        backend.open.set()
        outcomes = await asyncio.gather(*flood, *calm[:8], return_exceptions=True)
        await asyncio.gather(calm[8], return_exceptions=True)
    assert [isinstance(each, Overloaded) for each in outcomes] == [False] * 8 + [True] * 4 + [False] * 8


async def test_short_requests_with_targets_are_not_taken_for_long_ones(bundle):
    settings = EngineSettings(cache_size=0)
    roomy = Engine(Model.load(bundle("bert"), settings), settings)
    async with roomy.running():
        replies = await asyncio.gather(*(roomy.answer(REQUEST | {"targets": ["海", "山"]}) for _ in range(64)))
    assert [len(reply.answers[0].labels) for reply in replies] == [2] * 64


async def test_the_calls_of_the_first_release_still_work(engine):
    with engine.scheduler.admit(0) as lane:
        (answer,) = await engine.fill([REQUEST], lane=lane, numbered=True, model="bert")
    assert json.loads(answer)["labels"] == (await engine.answer(REQUEST)).answers[0].labels
    assert len(json.loads(await engine.tokenize(REQUEST))["tokens"]) == 3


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
    first, fill = (await engine.answer(requests)).answers
    assert first.probability == pytest.approx(fill.masks[0].candidates[0].score, rel=1e-4)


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
