"""Load generators: a fixed number of clients, or a fixed arrival rate."""

import asyncio
import itertools
import json
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import aiohttp
import uvloop


@dataclass(frozen=True)
class Case:
    text: str
    tokens: int = 0
    labels: Sequence[str] = ()
    """The reference's best tokens."""


@dataclass
class Run:
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    """Of the requests answered with 200."""
    finished: list[float] = field(default_factory=list)
    """When each of those was answered, from the start."""
    answers: list[tuple[Case, bytes]] = field(default_factory=list)
    statuses: list[int] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    @property
    def median_ms(self) -> float:
        return 1e3 * statistics.median(self.latencies)

    @property
    def p99_ms(self) -> float:
        return 1e3 * statistics.quantiles(self.latencies, n=100, method="inclusive")[-1]


class _Caller:
    def __init__(self, url: str) -> None:
        self._url, self.run, self.started = url, Run(), time.perf_counter()
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(600),
            headers={"content-type": "application/json"},
        )

    async def call(self, case: Case, due: float) -> None:
        async with self.session.post(self._url, data=json.dumps({"text": case.text}).encode()) as response:
            body = await response.read()
        now = time.perf_counter()
        self.run.seconds = now - self.started
        self.run.statuses.append(response.status)
        if response.status == 200:
            self.run.latencies.append(now - due)
            self.run.finished.append(now - self.started)
            self.run.answers.append((case, body))


def with_clients(url: str, cases: Sequence[Case], clients: int, seconds: float) -> Run:
    """Whole passes over `cases` until `seconds` are up, so that every system gets the same mix."""

    async def run() -> Run:
        caller = _Caller(url)

        def passes() -> Iterator[Case]:
            yield from cases
            while time.perf_counter() - caller.started < seconds:
                yield from cases

        async def client(work: Iterator[Case]) -> None:
            for case in work:
                await caller.call(case, time.perf_counter())

        async with caller.session:
            await asyncio.gather(*map(client, itertools.repeat(passes(), clients)))
        return caller.run

    return uvloop.run(run())


def at_rate(url: str, cases: Sequence[Case], rate: float, seconds: float) -> Run:
    """Evenly spaced arrivals, whatever the answers do. Latency counts from when each was due."""

    async def run() -> Run:
        caller, calls = _Caller(url), []
        async with caller.session:
            for index in range(round(rate * seconds)):
                due = caller.started + index / rate
                await asyncio.sleep(due - time.perf_counter())
                calls.append(asyncio.create_task(caller.call(cases[index % len(cases)], due)))
            await asyncio.gather(*calls)
        return caller.run

    return uvloop.run(run())
