"""Answers parts with one engine, which runs on its own thread."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal
from pydantic_core import to_json

from anaume.api.correct import CorrectAnswer
from anaume.errors import ApiError, InvalidRequest, NoRoom, Unavailable, UnknownModel
from anaume.pieces import join_answers, located, split_request
from anaume.settings import StoreSettings
from anaume_batch.errors import RESUME_HINT, BackendStuck, BatchError
from anaume_batch.models import checksum_of
from anaume_batch.options import Options
from anaume_batch.readers.costs import is_costly
from anaume_batch.readers.fields import request_of
from anaume_batch.readers.parts import Part
from anaume_batch.readers.records import Record
from anaume_batch.writers.base import Writer
from anaume_batch.writers.results import AnsweredPart
from model_server.embedded import private_engine
from model_server.engine import Engine

T = TypeVar("T")

# The scheduler picks from two batches' worth of tokens while a third batch runs. A short sentence has about 8 tokens.
_BATCHES_IN_FLIGHT, _TOKENS_PER_RECORD = 3, 8
# A costly record brings many passes at once, so a few keep the model busy. More would only all finish late together.
_TOKENS_PER_COSTLY_RECORD = 128


class UnreadableRecord(InvalidRequest):
    code = "unreadable_record"


@dataclass(frozen=True)
class WorkerConfig:
    """All that a worker needs, on this machine or another."""

    bundle: Path
    checksum: str
    settings: StoreSettings
    options: Options
    writer: Writer


def records_in_flight(engine: Engine, options: Options, settings: StoreSettings) -> int:
    """How many keep the engine busy."""
    at_once = (model.concurrency * model.packer.capacity for model in engine.registry.models)
    tokens = _BATCHES_IN_FLIGHT * max(at_once, default=settings.batch_tokens)
    return max(8, tokens // _TOKENS_PER_COSTLY_RECORD) if is_costly(options) else max(32, tokens // _TOKENS_PER_RECORD)


class Worker:
    def __init__(self, config: WorkerConfig, on_records: Callable[[int], None]) -> None:
        self._config, self._on_records = config, on_records
        # Passages seldom repeat, and their large vectors would fill the cache.
        no_cache = {"cache_size": 0} if config.options.task == "sparse" else {}
        self._engine = private_engine(config.bundle, config.settings.model_copy(update=no_cache))
        models = self._engine.registry.models
        found = checksum_of(config.bundle, config.settings) if config.options.has_store else models[0].manifest.checksum
        if found != config.checksum:
            raise BatchError(f"{config.bundle} is not the bundle that the job started with.")
        self._check_loads()
        self._slots = asyncio.Semaphore(records_in_flight(self._engine, config.options, config.settings))

    @contextmanager
    def running(self) -> Iterator[BlockingPortal]:
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(self._engine.running()):
            yield portal

    async def answer(self, part: Part) -> AnsweredPart:
        try:
            outcomes = list(zip(part.records, await _all(map(self._outcome, part.records)), strict=True))
        except NoRoom as error:
            raise BatchError(f"{error} {RESUME_HINT}") from None
        except Unavailable as error:
            self._check_loads()
            raise BackendStuck(f"{error} If it is only slow, raise ANAUME_HANG_TIMEOUT. {RESUME_HINT}") from None
        except ApiError as error:
            raise BatchError(f"The model failed on a batch, through no fault of the input. {RESUME_HINT}") from error
        self._check_loads()
        writer = self._config.writer
        content = b"".join(writer.row(*outcome) for outcome in outcomes)
        bad = [
            _describe(record, fault)
            for record, outcome in outcomes
            if (fault := outcome if isinstance(outcome, ApiError) else writer.loss(record, outcome))
        ]
        return AnsweredPart(part.number, content, len(bad), next(iter(bad), None))

    def _check_loads(self) -> None:
        """A service lets another version stand in for one that fails to load. A job can stop, and be resumed."""
        for entry in self._engine.registry:
            if entry.retry_seconds:
                raise BatchError(f"{entry.bundle.id} failed to load; the log above has the cause. {RESUME_HINT}")

    async def _outcome(self, record: Record) -> bytes | ApiError:
        outcome: bytes | ApiError
        try:
            if record.problem:
                raise UnreadableRecord(record.problem)
            request = request_of(record, self._config.options)
            is_blank_page = record.page and request["task"] == "correct" and not request["text"].strip()
            pieces = {} if is_blank_page else split_request(request)
            if pieces.get(0) is request:
                outcome = await self._answer(0, request)
            else:
                answers = map(CorrectAnswer.model_validate_json, await _all(starmap(self._answer, pieces.items())))
                outcome = to_json(join_answers(request["text"], dict(zip(pieces, answers, strict=True))))
        except (InvalidRequest, UnknownModel) as error:
            outcome = error.with_traceback(None)
        self._on_records(1)
        return outcome

    async def _answer(self, start: int, piece: Mapping[str, Any]) -> bytes:
        async with self._slots:
            try:
                return (await self._engine.answer(piece)).json
            except InvalidRequest as error:
                raise type(error)(located(error, start)) from None


async def _all(work: Iterable[Coroutine[None, None, T]]) -> list[T]:
    """If one fails, the rest are cancelled."""
    tasks = [*map(asyncio.create_task, work)]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def answer_locally(
    config: WorkerConfig, parts: Iterable[Part], on_records: Callable[[int], None]
) -> Iterator[AnsweredPart]:
    """Submits parts ahead, so that the engine stays busy while the caller reads or saves."""
    worker = Worker(config, on_records)
    started: deque[Future[AnsweredPart]] = deque()
    with worker.running() as portal:
        try:
            for part in parts:
                started.append(portal.start_task_soon(worker.answer, part))
                if len(started) > 2:
                    yield started[0].result()
                    started.popleft()
            while started:
                yield started[0].result()
                started.popleft()
        finally:
            for future in started:
                future.cancel()


def _describe(record: Record, error: ApiError) -> str:
    # Escape the bytes of a file name that is not valid UTF-8.
    return f"{record.place}: {error}".encode("utf-8", "backslashreplace").decode()
