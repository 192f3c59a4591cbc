import asyncio
from functools import partial

import pytest

from anaume.callers import UNNAMED, Caller
from anaume.errors import Overloaded
from model_server.scheduling.pacing import Pacer

pytestmark = pytest.mark.anyio


async def test_a_request_of_many_small_jobs_leaves_the_loop_its_turns():
    pacer, done, longest = Pacer(), [], 0

    async def request():
        for index in range(100):
            await pacer.run(UNNAMED, 900, partial(done.append, index))

    task = asyncio.create_task(request())
    while not task.done():
        before = len(done)
        await asyncio.sleep(0)
        longest = max(longest, len(done) - before)
    assert (done, longest) == (list(range(100)), 3)


@pytest.mark.parametrize("size", [5_000, 50_000])
async def test_callers_take_turns_at_a_thread(size):
    pacer, done = Pacer(), []
    await asyncio.gather(
        *(pacer.run(Caller(name), size, partial(done.append, name)) for name in ["flood"] * 20 + ["calm"])
    )
    pacer.close()
    assert done.index("calm") == 1


async def test_only_the_caller_with_too_many_long_texts_waiting_is_refused():
    pacer = Pacer()
    jobs = (pacer.run(Caller(name), 50_000, int) for name in ["flood"] * 50 + ["calm"])
    outcomes = await asyncio.gather(*jobs, return_exceptions=True)
    pacer.close()
    assert [isinstance(each, Overloaded) for each in outcomes] == [False] * 41 + [True] * 9 + [False]
