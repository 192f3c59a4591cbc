"""Load generators: a fixed number of clients, or a fixed arrival rate."""

import asyncio
import itertools
import json
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast
from urllib.parse import urlsplit

import httptools
import uvloop


@dataclass(frozen=True)
class Case:
    text: str
    tokens: int = 0
    labels: Sequence[str] = ()
    """The reference's best tokens."""
    task: str | None = None

    @cached_property
    def body(self) -> bytes:
        return json.dumps({"text": self.text} | ({"task": self.task} if self.task else {}), ensure_ascii=False).encode()


@dataclass
class Run:
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    """Of the requests answered with 200."""
    finished: list[float] = field(default_factory=list)
    """When each of those was answered, from the start."""
    answers: list[tuple[Case, bytes]] = field(default_factory=list)
    statuses: list[int] = field(default_factory=list)
    """A request whose connection failed has the status 0."""
    slowest_refusal: float = 0

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    @property
    def median_ms(self) -> float:
        return 1e3 * statistics.median(self.latencies)

    @property
    def p99_ms(self) -> float:
        return 1e3 * statistics.quantiles(self.latencies, n=100, method="inclusive")[-1]


class _Connection(asyncio.Protocol):
    """A bare HTTP client: the generator shares the cores that it measures, and a full one costs much more."""

    def __init__(self) -> None:
        self._parser, self._body = httptools.HttpResponseParser(self), b""
        self._answer: asyncio.Future[tuple[int, bytes]] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def send(self, request: bytes) -> "asyncio.Future[tuple[int, bytes]]":
        self._answer, self._body = asyncio.get_running_loop().create_future(), b""
        self.transport.write(request)
        return self._answer

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, chunk: bytes) -> None:
        self._body += chunk

    def on_message_complete(self) -> None:
        if not self._parser.should_keep_alive():
            self.transport.close()
        if self._answer:
            self._answer.set_result((self._parser.get_status_code(), self._body))

    def connection_lost(self, exc: Exception | None) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_exception(ConnectionError("The server closed a connection without answering."))


class _Caller:
    def __init__(self, url: str, key: str = "") -> None:
        self._url, self.run, self.started = urlsplit(url), Run(), time.perf_counter()
        head = f"POST {self._url.path} HTTP/1.1\r\nHost: {self._url.netloc}\r\nContent-Type: application/json\r\n"
        self._head = (head + (f"X-API-Key: {key}\r\n" if key else "")).encode()
        self._idle: list[_Connection] = []

    async def call(self, case: Case, due: float) -> None:
        try:
            connection = await self._connection()
            status, body = await connection.send(
                b"%bContent-Length: %d\r\n\r\n%b" % (self._head, len(case.body), case.body)
            )
            self._idle.append(connection)
        except OSError:
            status, body = 0, b""
        now = time.perf_counter()
        self.run.seconds = now - self.started
        self.run.statuses.append(status)
        if status == 200:
            self.run.latencies.append(now - due)
            self.run.finished.append(now - self.started)
            self.run.answers.append((case, body))
        elif status == 429:
            self.run.slowest_refusal = max(self.run.slowest_refusal, now - due)

    def close(self) -> None:
        for connection in self._idle:
            connection.transport.close()

    async def _connection(self) -> _Connection:
        while self._idle:
            if not (connection := self._idle.pop()).transport.is_closing():
                return connection
        return (await asyncio.get_running_loop().create_connection(_Connection, "127.0.0.1", self._url.port or 80))[1]


def with_clients(url: str, cases: Sequence[Case], clients: int, seconds: float, key: str = "") -> Run:
    """Whole passes over `cases` until `seconds` are up, so that every system gets the same mix."""

    async def run() -> Run:
        caller = _Caller(url, key)

        def passes() -> Iterator[Case]:
            yield from cases
            while time.perf_counter() - caller.started < seconds:
                yield from cases

        async def client(work: Iterator[Case]) -> None:
            for case in work:
                await caller.call(case, time.perf_counter())

        with closing(caller):
            await asyncio.gather(*map(client, itertools.repeat(passes(), clients)))
        return caller.run

    return uvloop.run(run())


def at_rate(url: str, cases: Sequence[Case], rate: float, seconds: float, key: str = "") -> Run:
    """Evenly spaced arrivals, whatever the answers do. Latency counts from when each was due."""

    async def run() -> Run:
        caller, calls = _Caller(url, key), set()
        with closing(caller):
            for index in range(round(rate * seconds)):
                due = caller.started + index / rate
                if (early := due - time.perf_counter()) > 0 or not index % 16:
                    await asyncio.sleep(early)
                calls.add(call := asyncio.create_task(caller.call(cases[index % len(cases)], due)))
                call.add_done_callback(calls.discard)
            await asyncio.gather(*calls)
        return caller.run

    return uvloop.run(run())
