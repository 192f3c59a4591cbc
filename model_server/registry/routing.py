"""The file that lets a restart after a crash bring back the routing in force. docs/store.md has the format."""

import fcntl
import hashlib
import json
import logging
import os
import socket
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field

from anaume.api.service import StoredModel
from anaume.files import publishing
from anaume.private_folders import private_folders, temporary_parents
from anaume.settings import ModelServerSettings

log = logging.getLogger(__name__)

_FORMAT_VERSION = 1
SUPERVISED = "_ANAUME_SUPERVISED"
"""Set for a model server whose supervisor, and not a signal to it, says when the service stops on purpose."""


class Routing(BaseModel):
    format_version: int = Field(default=_FORMAT_VERSION, le=_FORMAT_VERSION)
    default_model: str | None
    """What a request that names no model gets."""
    models: list[StoredModel]


class RoutingFile:
    """It exists from a start until a deliberate stop, so a start that finds it follows a crash.

    It lies outside the store, which may be read-only or shared by several servers. Its name depends on the settings
    that shape the routing, so a start with other settings is a fresh one.
    """

    def __init__(self, root: Path, settings: ModelServerSettings) -> None:
        shaping = settings.model_dump(mode="json", include={"port", "default_model", "memory_budget", "multi_model"})
        service = json.dumps([socket.gethostname(), str(root.absolute()), shaping], sort_keys=True)
        folder = _private_folder()
        self.path = folder and folder / f"routing-{hashlib.sha256(service.encode()).hexdigest()[:16]}.json"
        self._written: Routing | None = None
        self._discarded = False
        if folder:
            with suppress(OSError):  # systemd deletes old temporary files, but not from a folder that is locked.
                fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)

    def exists(self) -> bool:
        return bool(self.path and self.path.exists())

    def read(self) -> Routing | None:
        if self.path is None:
            log.warning("A crash will reset the routing, because no temporary folder is writable. Set TMPDIR to one.")
            return None
        try:
            return Routing.model_validate(json.loads(self.path.read_bytes()))
        except FileNotFoundError:
            return None
        except OSError as error:
            fault = error.strerror
        except ValueError:
            fault = "it is damaged, or from a later version of anaume"
        log.warning("Starting afresh, because %s cannot be read: %s.", self.path, fault)
        return None

    def write(self, routing: Routing) -> None:
        if self.path is None or self._discarded or routing == self._written:
            return
        try:
            _private_folder()  # Makes it again, if someone has cleaned up.
            with publishing(self.path) as draft:
                # Not pydantic's JSON, which refuses the name of a folder that is not UTF-8.
                draft.write_text(json.dumps(routing.model_dump(exclude={"models": {"__all__": {"saved"}}}), indent=2))
            self._written = routing
        except OSError as error:
            log.warning("A crash will undo this change of routing, because %s cannot be written: %s", self.path, error)
        if self._discarded:  # The signal to stop came during the write.
            self.discard()

    def discard(self) -> None:
        """Makes the next start a fresh one."""
        self._discarded = True
        if self.path:
            with suppress(OSError):
                self.path.unlink()


def _private_folder() -> Path | None:
    return next(private_folders(temporary_parents(), create=True), None)
