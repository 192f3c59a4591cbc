"""uvicorn's HTTP connection, with bounds on what a peer can make it hold."""

import asyncio
from typing import ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from anaume.limits import MAX_HEADER_BYTES

_STALL_SECONDS = 15
_FIRST_REQUEST_SECONDS = 1


class Connection(HttpToolsProtocol):
    _stalled: ClassVar[dict["Connection", asyncio.TimerHandle]] = {}
    _head_bytes: int | None = 0
    """None while a body is being read."""

    @classmethod
    def unsent_bytes(cls) -> int:
        """Of this process's answers, how much waits for callers to read it."""
        return sum(connection.transport.get_write_buffer_size() for connection in cls._stalled)

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None and self._head_bytes + len(data) > MAX_HEADER_BYTES:
            room = MAX_HEADER_BYTES - self._head_bytes
            self._head_bytes += room
            super().data_received(data[:room])
            data = data[room:]
            if self._head_bytes == MAX_HEADER_BYTES:
                self.send_400_response(f"The request's headers are over the limit of {MAX_HEADER_BYTES:,} bytes.")
        elif self._head_bytes is not None:
            self._head_bytes += len(data)
        if not self.transport.is_closing():
            super().data_received(data)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def shutdown(self) -> None:
        if getattr(self, "cycle", None) is None:  # Just accepted: its request is on the way, or not yet read.
            self.loop.call_later(_FIRST_REQUEST_SECONDS, super().shutdown)
        else:
            super().shutdown()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._drop_unless_read(float("inf"))

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop_watching()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_watching()
        super().connection_lost(exc)

    def _drop_unless_read(self, before: float) -> None:
        unsent = self.transport.get_write_buffer_size()
        if unsent < before:
            self._stalled[self] = self.loop.call_later(_STALL_SECONDS, self._drop_unless_read, unsent)
        else:
            self.transport.abort()

    def _stop_watching(self) -> None:
        if timer := self._stalled.pop(self, None):
            timer.cancel()
