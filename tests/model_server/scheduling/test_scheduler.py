import asyncio
import threading
from collections import Counter
from unittest.mock import DEFAULT, Mock

import numpy as np
import pytest

from anaume.callers import UNNAMED, Caller
from anaume.errors import InferenceFailed, Unavailable
from anaume.settings import EngineSettings
from model_server.backends import onnx
from model_server.model import Model
from model_server.passes import Pass
from model_server.scheduling.packing import Packer
from model_server.scheduling.scheduler import Scheduler
from model_server.scheduling.speed import Speed
from model_server.scheduling.ticket import Terms, Ticket
from model_server.self_check import probe_pass

pytestmark = pytest.mark.anyio


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class Runner:
    """Takes one item a batch, and `cost` seconds of the test's clock."""

    packer, concurrency = Packer([], 8), 1

    def __init__(self, name, log, clock=None, cost=0, spare=0):
        self.name, self.log, self.clock, self.cost, self.spare = name, log, clock or Clock(), cost, spare
        self.speed, self.open = Speed(0), threading.Event()
        self.open.set()

    def run(self, packed):
        self.log.append(self.name)
        assert self.open.wait(60)
        self.clock.now += self.cost
        return {item: [] for item in packed.passes}


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def scheduler(clock):
    made = Scheduler(10**6, clock, lambda *_: None, lambda *_: None)
    yield made
    made.close()


def ask(scheduler, runner, tokens=8, caller=UNNAMED, is_bulk=False):
    passes = [Pass(np.arange(tokens), [1], 5)]
    return asyncio.ensure_future(scheduler.run(Ticket(Terms(caller), is_bulk), runner, passes))


async def test_models_get_equal_time_however_long_their_queues(scheduler, clock):
    log = []
    slow, quick = Runner("slow", log, clock, cost=3), Runner("quick", log, clock, cost=1)
    await asyncio.gather(*[ask(scheduler, slow) for _ in range(5)])
    log.clear()
    await asyncio.gather(*[ask(scheduler, runner) for runner in [slow] * 40 + [quick] * 30])
    assert log.index("quick") <= 1
    assert log[:32].count("quick") in (23, 24, 25)


async def test_a_second_batch_runs_beside_the_first_only_under_a_backlog(scheduler):
    runner = Runner("model", [], spare=1)
    runner.open.clear()
    runner.packer = Mock(wraps=runner.packer, capacity=8)
    calls = [ask(scheduler, runner), ask(scheduler, runner, 3)]
    await asyncio.sleep(0)
    assert runner.packer.pack.call_count == 1
    calls += [ask(scheduler, runner, 3), ask(scheduler, runner), ask(scheduler, runner)]
    await asyncio.sleep(0)
    assert runner.packer.pack.call_count == 2
    runner.open.set()
    await asyncio.gather(*calls)


async def test_no_second_batch_delays_a_model_that_was_just_served(scheduler):
    runner = Runner("busy", [], spare=1)
    runner.packer = Mock(wraps=runner.packer, capacity=8)
    await ask(scheduler, Runner("other", []))
    calls = [ask(scheduler, runner) for _ in range(4)]
    await asyncio.sleep(0)
    assert runner.packer.pack.call_count == 1
    await asyncio.gather(*calls)


async def test_a_batch_that_finishes_after_the_close_starts_no_other(scheduler):
    runner, errors = Runner("model", []), []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    running, waiting = ask(scheduler, runner), ask(scheduler, runner)
    await asyncio.sleep(0)
    scheduler.close()
    await running
    for call in (waiting, ask(scheduler, runner)):
        with pytest.raises(Unavailable, match="shut down"):
            await call
    assert (runner.log, errors) == (["model"], [])


@pytest.mark.parametrize("broken", ["on_batch", "on_outcome", "results", "packer"])
async def test_an_error_around_a_batch_fails_its_requests_and_no_others(broken):
    runner, hooks = Runner("model", []), {"on_batch": Mock(), "on_outcome": Mock()}
    runner.run, runner.packer = Mock(wraps=runner.run), Mock(wraps=runner.packer, capacity=8)
    part = (hooks | {"results": runner.run, "packer": runner.packer.pack})[broken]
    part.side_effect = [{} if broken == "results" else ZeroDivisionError, DEFAULT, DEFAULT]
    scheduler = Scheduler(10**6, Clock(), **hooks)
    first, second = await asyncio.gather(ask(scheduler, runner), ask(scheduler, runner), return_exceptions=True)
    assert isinstance(first, InferenceFailed)
    assert list(second.values()) == [[]]
    scheduler.close()


async def test_busy_callers_share_a_model_by_weight(scheduler):
    runner, order = Runner("model", []), []

    async def call(caller):
        await ask(scheduler, runner, caller=caller)
        order.append(caller.name)

    await asyncio.gather(*map(call, [Caller("flood")] * 200 + [Caller("triple", 3)] * 60 + [Caller("plain")] * 20))
    shares = Counter(order[:50])
    assert [shares[name] for name in ("flood", "triple", "plain")] == pytest.approx([10, 30, 10], abs=2)


async def test_a_caller_gets_no_more_by_using_both_lanes(scheduler):
    runner, order = Runner("model", []), []

    async def call(name, is_bulk):
        await ask(scheduler, runner, caller=Caller(name), is_bulk=is_bulk)
        order.append(name)

    await asyncio.gather(
        *[call("many", is_bulk) for is_bulk in (False, True) for _ in range(60)],
        *[call("one", True) for _ in range(60)],
    )
    assert order[:60].count("one") == pytest.approx(30, abs=3)


async def test_a_short_request_goes_next_however_many_long_ones_wait(scheduler):
    runner = Runner("model", [])
    longs = [ask(scheduler, runner, caller=Caller(str(index % 8)), is_bulk=True) for index in range(200)]
    for turn in (10, 50, 90):
        await longs[turn]
        before = len(runner.log)
        await ask(scheduler, runner, 3)
        assert len(runner.log) - before <= 3  # The one under way, its own, and the one that has started since.
    await asyncio.gather(*longs)


async def test_a_model_is_not_let_go_while_an_abandoned_batch_runs(scheduler):
    runner = Runner("model", [])
    runner.open.clear()
    call = ask(scheduler, runner)
    await asyncio.sleep(0)
    call.cancel()
    forgotten = asyncio.ensure_future(scheduler.forget(runner))
    for _ in range(10):
        await asyncio.sleep(0)
    assert not forgotten.done()
    runner.open.set()
    await forgotten


@pytest.mark.parametrize("threads", [2, 4])
async def test_batches_side_by_side_each_get_their_own_result(bundle, threads, monkeypatch):
    beside = Mock(wraps=onnx._run_concurrently)
    monkeypatch.setattr(onnx, "_run_concurrently", beside)
    model = Model.load(bundle("bert"), EngineSettings(threads=threads))
    items = [probe_pass(probe) for probe in model.probes]
    alone = model.log_probabilities(items)

    def repeat(order):
        for index in order * 20:
            np.testing.assert_allclose(model.log_probabilities([items[index]])[0], alone[index], atol=1e-4)
        with pytest.raises(Exception, match="out of data bounds"):
            model.log_probabilities([Pass(np.array([10**7, 1]), [1], 5)])

    assert model.concurrency + model.spare == 2
    forwards = list(range(len(items)))
    await asyncio.gather(asyncio.to_thread(repeat, forwards), asyncio.to_thread(repeat, forwards[::-1]))
    assert beside.called


@pytest.mark.parametrize(("tokens", "counted"), [(512, 40), (8_192, 5)])
async def test_a_very_long_text_gets_longer_before_it_counts_as_stuck(scheduler, clock, tokens, counted):
    runner = Runner("model", [])
    runner.open.clear()
    call = ask(scheduler, runner, tokens)
    await asyncio.sleep(0)
    clock.now += 40
    scheduler.watch(40)
    found = scheduler.longest_running
    runner.open.set()
    await call
    assert found == counted
