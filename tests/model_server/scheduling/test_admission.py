"""What an engine admits and refuses. Time passes only as its backend reads tokens, at a speed that the test sets."""

import asyncio
import json
import re
from contextlib import AsyncExitStack

import pytest

from anaume.callers import Caller
from anaume.errors import LimitExceeded, Overloaded
from anaume.settings import ModelServerSettings
from model_server.engine import Engine
from model_server.scheduling.speed import Speed
from model_server.scheduling.ticket import Terms
from model_server.server import open_registry
from tests.support.checkpoints import SENTENCES
from tests.support.gated import TOKENS, GatedBackend, request
from tests.support.stores import make_store

pytestmark = pytest.mark.anyio
WEIGHTS = {"vip": 3}


class Service:
    """Each model reads 40 tokens a second, and a request has 100 s."""

    def __init__(self, registry, settings):
        self.now, self.tokens_a_second, self.calls = 0.0, 40, []
        self.engine = Engine(registry, settings, lambda: self.now)
        self.backends = [self._gate(model) for model in registry.models]
        self.backend = self.backends[0]

    def _gate(self, model):
        def take_time(output):
            self.now += len(backend.batches[-1].token_ids) / self.tokens_a_second
            return output

        model.backend = backend = GatedBackend(model.backend)
        model.spare, model.speed, backend.fault = 0, Speed(1 / self.tokens_a_second), take_time
        return backend

    async def ask(self, body, caller="a", timeout=100, model="m"):
        terms = Terms(Caller(caller, WEIGHTS.get(caller, 1)), timeout, self.now + timeout)
        return json.loads((await self.engine.answer(body, terms, model=model)).json)

    async def queue(self, *arguments, **options):
        """Holds the backends, and returns once the request is admitted. A refusal is raised."""
        for backend in self.backends:
            backend.open.clear()
        admission = self.engine.scheduler.admission
        before, call = admission.tokens, asyncio.create_task(self.ask(*arguments, **options))
        while admission.tokens == before and not call.done():  # noqa: ASYNC110
            await asyncio.sleep(0)
        if call.done():
            call.result()
        self.calls.append(call)
        return call

    async def finish(self):
        for backend in self.backends:
            backend.open.set()
        calls, self.calls = self.calls, []
        return await asyncio.gather(*calls)


@pytest.fixture
async def start(bundle, tmp_path):
    async with AsyncExitStack() as stack:

        async def started(models=("m/1",), **options):
            settings = ModelServerSettings(**{"batch_tokens": 32, "cache_size": 0, "hang_timeout": 10**6} | options)
            store = make_store(tmp_path, dict.fromkeys(models, bundle("ipadic")))
            service = Service(await asyncio.to_thread(open_registry, store, settings), settings)
            await stack.enter_async_context(service.engine.running())
            stack.callback(lambda: [backend.open.set() for backend in service.backends])
            return service

        yield started


def array(tokens):
    return [request()] * (tokens // TOKENS)


def advised(refusal, unit="items"):
    return int(re.search(rf"About ([\d,]+) of its [\d,]+ {unit} would fit", str(refusal.value))[1].replace(",", ""))


async def test_what_can_never_finish_is_refused_with_a_size_that_fits_and_nothing_runs(start):
    service = await start()
    with pytest.raises(LimitExceeded, match=r"about 20\d\.\d+ s of work, and its deadline is 100 s") as refusal:
        await service.ask(array(8_000))
    assert (service.backend.texts_run, 600 < advised(refusal) < 1_000) == (0, True)
    await service.ask([request()] * advised(refusal))
    assert service.now < 100


@pytest.mark.parametrize("fields", [{}, {"context": 3}])
async def test_a_text_is_told_how_many_characters_would_fit(start, fields):
    service, text = await start(), "雨。" * 28
    with pytest.raises(LimitExceeded, match="set 'context'") as refusal:
        await service.ask({"task": "score", "text": text} | fields, timeout=10)
    await service.ask({"task": "score", "text": text[: advised(refusal, "characters")]} | fields, timeout=10)
    assert 5 < service.now < 10


async def test_text_that_is_slow_to_tokenize_is_refused_although_it_has_few_tokens(start):
    service = await start()
    service.engine.registry.models[0].speed = Speed(0)
    with pytest.raises(LimitExceeded, match="of its 120 items would fit"):
        await service.ask([{"text": "a" * 49_000 + f"[MASK]{number}"} for number in range(120)], timeout=3)


async def test_a_cached_answer_costs_no_time_and_is_not_tokenized(start):
    service, texts = await start(cache_size=5_000), [request(number) for number in range(100)]
    answers = await service.ask(texts)
    service.engine.registry.models[0].tokenizer = None
    assert await service.ask(texts, timeout=0.001) == answers


async def test_what_cannot_finish_beside_the_queue_is_told_when_to_retry_and_what_fits(start):
    service = await start()
    await service.queue(array(800))
    assert service.engine.scheduler.admission.backlog_seconds == pytest.approx(20)
    with pytest.raises(Overloaded) as refusal:
        await service.ask(array(2_800))
    assert refusal.value.retry_after == 10
    await service.queue([request()] * advised(refusal))
    await service.finish()
    assert (service.now < 100, service.engine.scheduler.admission.tokens) == (True, 0)
    await service.ask(array(2_800))


async def test_a_short_deadline_gets_an_answer_in_time_or_a_refusal_at_once(start):
    service = await start()
    for _ in range(2):
        await service.queue(request(), timeout=1)
    with pytest.raises(Overloaded):  # noqa: PT012
        for _ in range(7):
            await service.queue(request(), timeout=1)
    await service.queue(request())
    await service.finish()
    assert service.now < 1


async def test_requests_in_a_lane_finish_in_their_order_of_arrival(start):
    service, finished = await start(), []
    for number in range(16):
        call = await service.queue({"task": "score", "text": SENTENCES[0]}, timeout=10**4)
        call.add_done_callback(lambda _, number=number: finished.append((number, service.now)))
    await service.finish()
    assert [number for number, _ in finished] == list(range(16))
    assert sum(moment for _, moment in finished) / 16 < 0.6 * service.now


async def test_a_slow_spell_leaves_no_trace_once_the_model_is_idle(start):
    service = await start()
    service.tokens_a_second = 1
    await service.ask(array(400), timeout=10**4)
    service.tokens_a_second = 40
    await service.ask(array(3_200))


async def test_a_model_that_has_slowed_takes_less_and_calls_nothing_impossible(start):
    service = await start()
    service.tokens_a_second = 4
    slow = asyncio.create_task(service.ask(array(4_000), timeout=10**4))
    while len(service.backend.batches) < 5:  # noqa: ASYNC110
        await asyncio.sleep(0)
    with pytest.raises(Overloaded):
        await service.ask(array(400), "b")
    slow.cancel()


async def test_a_seed_from_a_busy_machine_gives_way_to_the_real_speed(start):
    service = await start()
    service.tokens_a_second = 400
    await service.ask(request())
    await service.ask(array(8_000))


async def test_what_has_become_hopeless_is_dropped_before_its_deadline_and_the_rest_go_on(start):
    service = await start()
    large, small = await service.queue(array(1_200)), await service.queue(array(200))
    service.now += 80
    with pytest.raises(Overloaded, match="too busy"):
        await large
    service.backend.open.set()
    assert (len(await small), service.now < 100) == (50, True)


async def test_bulk_that_fills_its_lane_leaves_room_for_interactive_requests(start):
    service = await start(queue_tokens=256)
    for _ in range(8):
        await service.queue(array(100))
    with pytest.raises(Overloaded):
        await service.ask(array(100))
    for _ in range(20):
        await service.queue(request() | {"targets": ["海", "山"]})
    await service.finish()


async def test_a_large_answer_takes_room_as_bulk(start):
    service = await start(queue_tokens=256)
    for _ in range(8):
        await service.queue(request() | {"top_k": 1_000})
    with pytest.raises(Overloaded):
        await service.ask(array(100))
    await service.queue(request())


async def test_a_full_lane_refuses_the_caller_that_filled_it_and_no_other(start):
    service = await start(queue_tokens=20 * TOKENS)

    async def fill(caller):
        for count in range(99):
            try:
                await service.queue(request(), caller)
            except Overloaded:
                return count
        return None

    assert [await fill(caller) for caller in ("flood", "calm", "vip", "flood")] == [20, 10, 12, 0]
    await service.finish()


async def test_a_light_caller_gets_bulk_in_beside_a_heavy_one_and_both_are_on_time(start):
    service = await start()
    with pytest.raises(Overloaded):  # noqa: PT012
        for _ in range(99):
            await service.queue(array(200), "flood")
    await service.queue(array(1_200), "calm")
    await service.finish()
    assert service.now < 100


async def test_a_flood_for_one_model_leaves_another_its_room_and_half_the_time(start):
    service = await start(["m/1", "other/1"], queue_tokens=8 * TOKENS)
    for model in ("m", "other"):
        for _ in range(8):
            await service.queue(request(), model=model)
        with pytest.raises(Overloaded):
            await service.ask(request(), model=model)
    await service.queue(array(2_000), "b")
    with pytest.raises(Overloaded):
        await service.ask(array(2_000), "b", model="other")


async def test_one_small_request_of_a_heavy_caller_keeps_nothing_out(start):
    service = await start()
    await service.queue(request(), "vip")
    await service.queue(array(3_200))
    await service.queue(request(), timeout=0.3)
    await service.finish()
