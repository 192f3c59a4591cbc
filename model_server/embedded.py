"""An engine on a thread of its own, for a program that wants answers without a server."""

import asyncio
import json
import sys
import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from pydantic_core import to_json

from anaume.api.tasks import RETURNING_ERRORS
from anaume.errors import Unavailable
from anaume.settings import StoreSettings
from model_server.engine import Body, Engine
from model_server.registry.opening import open_on_demand

_CLOSED = "The model has been closed."


def private_engine(root: Path, settings: StoreSettings) -> Engine:
    """For a bundle or a store. Its queue has no limit, since its callers have no other server that they could try."""
    settings = settings.model_copy(update={"queue_tokens": sys.maxsize})
    with ThreadPoolExecutor(1) as thread:  # Opening runs event loops, and this thread may already be in one.
        return Engine(thread.submit(open_on_demand, root, settings).result(), settings)


class EmbeddedEngine:
    """Its thread is a daemon, so that a program can end without closing it. anyio's portal would hang there."""

    def __init__(self, root: Path, settings: StoreSettings) -> None:
        self._engine, self._loop = private_engine(root, settings), asyncio.new_event_loop()
        self._stop, self._calls = asyncio.Event(), set[Future[bytes]]()
        self._is_closed, self._closing = False, threading.Lock()
        self._thread = threading.Thread(target=self._run, name="anaume", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with self._closing:
            self._is_closed = True
            for call in list(self._calls):
                call.cancel()
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def call(self, route: str, body: bytes | None) -> bytes:
        """The answer that the service would give on this route."""
        with self._closing:
            if self._is_closed:
                raise Unavailable(_CLOSED)
            self._calls.add(answer := asyncio.run_coroutine_threadsafe(self._answer(route, body or b""), self._loop))
        try:
            return answer.result()
        except CancelledError:
            raise Unavailable(_CLOSED) from None
        finally:
            with self._closing:
                answer.cancel()  # After Ctrl-C, the passes that still wait never run.
                self._calls.remove(answer)

    def _run(self) -> None:
        with closing(self._loop):
            self._loop.run_until_complete(self._serve())

    async def _serve(self) -> None:
        async with self._engine.running():
            await self._stop.wait()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
        for model in self._engine.registry.models:
            await self._engine.scheduler.forget(model)
            model.close()

    async def _answer(self, route: str, body: bytes) -> bytes:
        if route == "info":
            return to_json(self._engine.info())
        content = Body(len(body), lambda: json.loads(body))
        if route == "tokenize":
            return (await self._engine.tokenize(content)).json
        return (await self._engine.answer(content, return_errors=route == RETURNING_ERRORS)).json
