"""Cancels a request's work when its caller leaves or its deadline passes."""

import asyncio
import time
from collections.abc import Awaitable

from starlette.requests import Request
from starlette.responses import Response

from anaume.errors import CallerGone
from anaume.http.gate import visit_of


async def run_cancellable(request: Request, work: Awaitable[Response]) -> Response:
    """The work runs in the request's own task, which costs less than a task of its own."""
    visit, loop, task = visit_of(request.scope), asyncio.get_running_loop(), asyncio.current_task()
    # The gate has read the body, so the only message left is the disconnect. The deadline ends the wait for it.
    leaving = asyncio.ensure_future(request.receive())
    leaving.add_done_callback(lambda _: task and task.cancel())
    timer = loop.call_later(visit.deadline - time.monotonic(), leaving.cancel)
    try:
        return await work
    except asyncio.CancelledError:
        if leaving.cancelled():
            raise visit.late("The request was not done") from None
        if leaving.done():
            raise CallerGone("The caller left before the answer was ready.") from None
        raise
    finally:
        task = None  # The callback may already be on its way, and must not stop the answer from being sent.
        timer.cancel()
        leaving.cancel()
