"""Real processes under load and every kind of fault, with each answer checked. `make chaos` runs it for longer."""

import asyncio
import os
import re
import time

import aiohttp
import pytest

from tests.chaos.callers import DEADLINE, Callers
from tests.chaos.faults import PATHS, Faults
from tests.chaos.ledger import Ledger
from tests.chaos.memory import MemoryLog
from tests.chaos.oracle import Oracle
from tests.support.checkpoints import make_checkpoint
from tests.support.services import serving
from tests.support.stores import ADMIN_KEY, make_store, manage, size_of
from tracing.options import TraceOptions
from tracing.trace import trace

ANSWERS = int(os.getenv("CHAOS_ANSWERS", "0"))
# The supervisor doubles its wait before each restart, unless the model server has lived for a minute.
SECONDS_BETWEEN_KILLS = 62


@pytest.fixture
def checkpoints(checkpoint, tmp_path):
    """Each version has weights of its own, so an answer shows which one gave it."""
    return {
        version: make_checkpoint(tmp_path / f"checkpoint-{seed}", "ipadic", seed) if seed else checkpoint("ipadic")
        for seed, version in enumerate(PATHS)
    }


@pytest.fixture
def service(bundle, checkpoints, tmp_path):
    store = make_store(tmp_path / "store", {PATHS["m:1"]: bundle("ipadic")})
    settings = {
        "ANAUME_ADMIN_KEY": ADMIN_KEY,
        "ANAUME_MEMORY_BUDGET": str(size_of(bundle("ipadic")) * 5 // 2),
        "ANAUME_CACHE_SIZE": "200",
        "ANAUME_REQUEST_TIMEOUT": str(DEADLINE),
        "ANAUME_HANG_TIMEOUT": "3",
        "ANAUME_THREADS": "1",  # A model this small gains nothing from more.
        "NUM_WORKER": "2",
    }
    with serving(store, **settings) as running:
        for version in ("m:2", "other:1"):
            trace(str(checkpoints[version]), store / PATHS[version], TraceOptions(precision="fp32"))
            assert manage(running, "load", version, path=PATHS[version]).status_code == 200
        yield running


async def wreak_havoc(faults, ledger, memory):
    """Every run has each fault once. A longer one repeats them, with kills only in its first half."""
    await faults.inflict([*faults.survivable, *faults.fatal_to_model_server, faults.kill_worker])
    killed_at = time.monotonic()
    if ledger.answers.total() < ANSWERS / 2:
        await faults.inflict([faults.freeze_worker])  # Only once, since Gunicorn takes 30 s to notice.
    while ledger.answers.total() < ANSWERS / 2 and not ledger.examples:
        await faults.inflict([*faults.survivable, faults.kill_worker])
        if time.monotonic() > killed_at + SECONDS_BETWEEN_KILLS:
            await faults.inflict(faults.fatal_to_model_server)
            killed_at = time.monotonic()
    memory.note_last_kill()
    while ledger.answers.total() < ANSWERS and not ledger.examples:
        await faults.inflict(faults.survivable)


def share_computed(service):
    """Of the answers that the present model server gave, the part that did not come from its cache."""
    counts = dict(re.findall(r'cache_lookups_total{result="(\w+)"} (\S+)', service.client.get("/metrics").text))
    return float(counts["miss"]) / sum(map(float, counts.values()))


@pytest.mark.anyio
async def test_under_any_fault_no_answer_is_wrong_lost_or_hung(service, checkpoints):
    oracle, ledger = Oracle(checkpoints), Ledger()
    callers, memory = Callers(service, oracle, ledger), MemoryLog(service, ledger)
    calling, recording = asyncio.create_task(callers.run()), asyncio.create_task(memory.record())
    try:
        async with callers.session(connector=aiohttp.TCPConnector(force_close=True)) as session:
            await wreak_havoc(Faults(service, callers, ledger, session), ledger, memory)
        computed = await asyncio.to_thread(share_computed, service)
        ledger.faults["model evicted or unloaded"] = service.output.count("Unloaded ")
        print(f"\ncomputed by the model, not cached: {computed:.0%}")
        recording.cancel()
        before_drain = ledger.answers.total()
        ledger.periods.begin("drain")
        service.process.terminate()
        await calling
        assert await asyncio.to_thread(service.process.wait, 30) == 0
    finally:
        print("", *ledger.summary(), *memory.summary(), sep="\n")
        recording.cancel()
        if not calling.cancel():
            calling.result()  # A caller that crashed explains whatever else went wrong.
    assert ledger.examples == []
    assert memory.faults() == []
    assert "Traceback" not in service.output
    assert ledger.answers.total() > max(ANSWERS, before_drain)
    assert computed > 0.75
