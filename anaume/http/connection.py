"""uvicorn's HTTP connection, with bounds on how long a peer can keep it waiting, and on how many there are."""

import asyncio
import logging
from collections import deque
from enum import Enum, auto
from functools import cache
from typing import ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from anaume.http.listen import most_connections
from anaume.limits import MAX_HEADER_BYTES

log = logging.getLogger(__name__)

# In a request's `state`: a function that drops its connection.
DROP = "anaume.drop"
STALL_SECONDS = 15
_FIRST_REQUEST_SECONDS = 1
_MAX_PIPELINED = 64
# Ordinary traffic has a few connections in each phase, so a phase with no more than this is not what fills a server.
_ORDINARY_COUNT = 8


class _Phase(Enum):
    """What a connection waits for its peer to do."""

    FIRST_REQUEST = auto()
    NEXT_REQUEST = auto()
    HEADERS = auto()
    BODY = auto()
    UNWANTED_BODY = auto()
    """The rest of a body that has had its answer. Many clients send all of it before they read."""
    READING = auto()


class Connection(HttpToolsProtocol):
    _waiting: ClassVar[dict[_Phase, dict["Connection", None]]] = {phase: {} for phase in _Phase}
    """This process's connections in each phase, oldest first."""

    _phase: _Phase | None = None
    """None while the peer waits for the server."""
    _timer: asyncio.TimerHandle | None = None
    _in_headers = _in_body = _is_unread = _is_dropped = False
    _header_bytes = 0
    """During a body, this counts what has come since its last piece: chunk extensions and trailers."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._unanswered: deque[RequestResponseCycle] = deque()
        # A flood crowds the phase that it stalls in, so taking from the fullest phase spares other clients.
        is_full = len(self.connections) > most_connections()
        if is_full and len(fullest := max(self._waiting.values(), key=len)) > _ORDINARY_COUNT:
            next(iter(fullest))._drop()
            _warn_once()
        self._update_phase()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_dropped = True
        self._update_phase()
        for cycle in self._unanswered:  # uvicorn tells only the last of several pipelined requests.
            cycle.disconnected = True
            cycle.message_event.set()
        super().connection_lost(None)  # After an error, uvicorn's own timer would keep this object in memory.

    def data_received(self, data: bytes) -> None:
        # Headers that are too long must be noticed before they end.
        room = len(data) if self._in_body else MAX_HEADER_BYTES - self._header_bytes
        for part in (data[:room], data[room:]):
            if part and not self.transport.is_closing():
                self._header_bytes += len(part)
                super().data_received(part)
                if self._header_bytes >= MAX_HEADER_BYTES and not self.transport.is_closing():
                    self.send_400_response(f"The request's headers are over the limit of {MAX_HEADER_BYTES:,} bytes.")
        if len(self._unanswered) > _MAX_PIPELINED:  # uvicorn would go on reading requests faster than it answers them.
            self._drop()
        self._update_phase()

    def on_message_begin(self) -> None:
        self._in_headers = True
        super().on_message_begin()
        self.scope["state"][DROP] = self.transport.abort

    def on_headers_complete(self) -> None:
        self._in_headers, self._in_body, self._header_bytes = False, True, 0
        super().on_headers_complete()
        self._unanswered.append(self.cycle)

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_body, self._header_bytes = False, 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._unanswered.popleft().body.clear()  # What a refused request left unread.
        super().on_response_complete()
        self._update_phase()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._is_unread = True
        self._update_phase()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._is_unread = False
        self._update_phase()

    def shutdown(self) -> None:
        if getattr(self, "cycle", None) is None:  # Just accepted: its request is on the way, or not yet read.
            self.loop.call_later(_FIRST_REQUEST_SECONDS, super().shutdown)
        else:
            super().shutdown()

    def _drop(self) -> None:
        self._is_dropped = True
        self._update_phase()
        self.transport.abort()  # Unlike close(), this does not wait for the peer to read.

    def _current_phase(self) -> _Phase | None:
        if self._is_unread:
            return _Phase.READING
        if self._unanswered:
            return _Phase.BODY if self._in_body and len(self._unanswered) == 1 else None
        if self._in_body or self._in_headers:
            return _Phase.HEADERS if self._in_headers else _Phase.UNWANTED_BODY
        return _Phase.NEXT_REQUEST if self.cycle else _Phase.FIRST_REQUEST

    def _update_phase(self) -> None:
        """Only a change of phase restarts the clock, so a peer gains no time by sending a byte now and then."""
        if (phase := None if self._is_dropped else self._current_phase()) is self._phase:
            return
        if self._phase:
            del self._waiting[self._phase][self]
        if self._timer:
            self._timer.cancel()
        self._phase, self._timer = phase, None
        if phase:
            self._waiting[phase][self] = None
        if phase and phase is not _Phase.BODY:  # A body has its request's deadline.
            # Load balancers open connections before they need them, so a new one may idle as long as a used one.
            seconds = STALL_SECONDS if phase in (_Phase.HEADERS, _Phase.READING) else self.timeout_keep_alive
            self._timer = self.loop.call_later(seconds, self._drop)


@cache
def _warn_once() -> None:
    log.warning(
        "Over %d connections are open, so idle and slow ones are being closed. "
        "A process keeps about half as many as 'ulimit -n' allows, up to 10,000.",
        most_connections(),
    )
