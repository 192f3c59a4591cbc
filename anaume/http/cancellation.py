"""Cancels a request's work when its caller leaves or its deadline passes."""

import asyncio
import time
from collections.abc import Awaitable

from starlette.requests import Request
from starlette.responses import Response

from anaume.errors import CallerGone
from anaume.http.gate import visit_of


async def run_cancellable(request: Request, work: Awaitable[Response]) -> Response:
    visit = visit_of(request.scope)
    # The gate has read the body, so the only message left is the disconnect.
    responding, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        seconds = visit.deadline - time.monotonic()
        await asyncio.wait((responding, leaving), timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if responding.done():
            return responding.result()
        if leaving.done():
            raise CallerGone("The caller left before the answer was ready.")
        raise visit.late("The request was not done")
    finally:
        responding.cancel()
        leaving.cancel()
