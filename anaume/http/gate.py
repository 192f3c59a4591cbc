"""The first thing that a request with a body meets. It bounds how many a process holds, and their bytes."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from anaume.callers import Caller, current_caller
from anaume.errors import ApiError, BodyTooLarge, CallerGone, DeadlineExceeded, InvalidRequest, Overloaded
from anaume.http.connection import DROP, STALL_SECONDS
from anaume.limits import MAX_BODY_BYTES

_VISIT = "anaume.visit"
_MAX_HELD_BYTES = 32 * MAX_BODY_BYTES
# A caller may always hold this much, so that another's flood cannot shut it out.
_SPARE_BYTES = MAX_BODY_BYTES
# While the event loop is this many seconds behind, a caller may have only this many requests in the process.
_LAG_SECONDS, _MOST_WHILE_BEHIND = 0.02, 256
# An upload makes progress each time this much more arrives, so a drip does not count. An answer leaves in such pieces.
_PIECE_BYTES = 64 * 1024
# An answer has had the model's work, so its reader gets this long before a new request may take its place.
_READING_SECONDS = 5


@dataclass(eq=False)
class Visit:
    """One request, from its headers until its answer has left."""

    gate: "Gate"
    caller: Caller
    timeout: float
    is_callers_timeout: bool
    arrived: float = field(default_factory=time.monotonic)
    body: bytes = b""
    size: int = 0
    slow_since: float = math.inf
    evict: Callable[[], object] | None = None
    """Set while it waits for its client to send or to read."""

    @property
    def deadline(self) -> float:
        return self.arrived + self.timeout

    def hold(self, size: int) -> None:
        """Counts more bytes against the process's memory. Raises Overloaded if no slower client can make room."""
        if not self.gate.count(self, size):
            raise Overloaded

    def late(self, what: str) -> ApiError:
        if self.is_callers_timeout:  # The service is not at fault for a deadline that it did not set.
            return Overloaded(0, f"{what} within its X-Request-Timeout of {self.timeout:g} s.")
        return DeadlineExceeded(f"{what} within its deadline of {self.timeout:g} s; retry, or send less at once.")


def has_body(scope: Scope) -> bool:
    return scope.get("method") in ("POST", "PUT") and scope["path"] != "/ping"


def visit_of(scope: Scope) -> Visit:
    """For a request that `has_body`."""
    visit: Visit = scope[_VISIT]
    return visit


class Gate:
    def __init__(self, app: ASGIApp, timeout: float) -> None:
        self._app, self._timeout = app, timeout
        self._visits: dict[Visit, None] = {}
        self._counts, self._bytes = Counter[Caller](), Counter[Caller]()
        self._tick_due, self._was_late = math.inf, False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not has_body(scope):
            await self._app(scope, receive, send)
            return
        caller, is_management = current_caller.get(), scope["path"].startswith("/admin/")
        if self._counts[caller] >= _MOST_WHILE_BEHIND and self._is_behind() and not is_management:
            raise Overloaded
        headers = Headers(scope=scope)
        limit, asked = min(self._timeout, STALL_SECONDS) if is_management else self._timeout, _asked_timeout(headers)
        scope[_VISIT] = visit = Visit(self, caller, min(limit, asked), asked < limit)
        self._visits[visit] = None
        self._counts[caller] += 1
        try:
            await _read_body(visit, headers, receive)
            await self._app(scope, receive, lambda message: self._send(visit, scope, send, message))
        finally:
            self._counts[caller] -= 1
            self._release(visit)

    def count(self, visit: Visit, size: int) -> bool:
        """Adds to a request's bytes, and returns whether they fit. The slowest clients give way to it."""
        if visit not in self._visits:
            return False
        visit.size += size
        self._bytes[visit.caller] += size
        if (excess := self._bytes.total() - _MAX_HELD_BYTES) <= 0:
            return True
        now = time.monotonic()
        # By size as well as by time, so that many small uploads are not lost where one large one would do.
        slowness = {each: each.size * (now - each.slow_since) for each in self._visits if each.evict}
        for each in sorted(slowness, key=slowness.__getitem__, reverse=True):
            if excess > 0 and each.evict and slowness[each] > max(0, slowness.get(visit, 0)):
                excess -= each.size
                each.evict()
                self._release(each)
        return excess <= 0 or self._bytes[visit.caller] <= _SPARE_BYTES

    def _release(self, visit: Visit) -> None:
        if visit in self._visits:
            del self._visits[visit]
            self._bytes[visit.caller] -= visit.size

    def _is_behind(self) -> bool:
        """Whether a timer has lately been late. A queue for the model does not make it so, but too much HTTP does."""

        def tick() -> None:
            self._was_late, self._tick_due = time.monotonic() > self._tick_due + _LAG_SECONDS, math.inf

        if self._tick_due == math.inf:
            self._tick_due = time.monotonic() + _LAG_SECONDS
            asyncio.get_running_loop().call_later(_LAG_SECONDS, tick)
        return self._was_late or time.monotonic() > self._tick_due + _LAG_SECONDS

    async def _send(self, visit: Visit, scope: Scope, send: Send, message: Message) -> None:
        """The server takes each piece only when the client has read enough, so a large answer stays counted."""
        if len(body := message.get("body", b"")) > _PIECE_BYTES:
            self.count(visit, len(body))
            visit.evict, visit.slow_since = scope.get("state", {}).get(DROP), time.monotonic() + _READING_SECONDS
            for start in range(0, len(body), _PIECE_BYTES):
                await send({**message, "body": body[start : start + _PIECE_BYTES], "more_body": True})
            message = {**message, "body": b""}
        await send(message)


async def _read_body(visit: Visit, headers: Headers, receive: Receive) -> None:
    declared = headers.get("content-length", "")
    _check_size(int(declared) if declared.isdecimal() else 0)
    pieces: list[bytes] = []
    with anyio.move_on_after(visit.timeout) as reading:
        visit.evict, visit.slow_since = reading.cancel, visit.arrived
        while (message := await receive())["type"] == "http.request":
            pieces.append(piece := message.get("body", b""))
            _check_size(visit.size + len(piece))
            if visit.size % _PIECE_BYTES + len(piece) >= _PIECE_BYTES:
                visit.slow_since = time.monotonic()
            visit.hold(len(piece))
            if not message.get("more_body"):
                visit.body, visit.evict = b"".join(pieces), None
                return
        raise CallerGone("The caller left while sending the body.")
    if not visit.gate.count(visit, 0):
        raise Overloaded(cause="The body arrived slowly, and other requests needed its memory.")
    raise visit.late("The body did not arrive")


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise BodyTooLarge(f"The body is over the limit of 6 MiB ({MAX_BODY_BYTES:,} bytes); split the request.")


def _asked_timeout(headers: Headers) -> float:
    try:
        if (seconds := float(headers.get("x-request-timeout", "inf"))) > 0:
            return seconds
    except ValueError:
        pass
    raise InvalidRequest("X-Request-Timeout must be a number of seconds above 0, such as 0.3.")
