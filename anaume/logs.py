"""Logs on standard error: JSON lines for a collector, readable lines for a terminal."""

import json
import logging
import sys
from contextvars import ContextVar
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

from anaume.callers import UNNAMED, current_caller

if TYPE_CHECKING:  # The client imports this module, and starts sooner without the settings' library.
    from anaume.settings import TierSettings

request_id: ContextVar[str] = ContextVar("request_id", default="")


class _Formatter(logging.Formatter):
    def __init__(self, tier: str, as_json: bool) -> None:
        super().__init__()
        self._tier, self._as_json = tier, as_json

    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = dict(getattr(record, "fields", {}))
        if request_id.get():
            fields["request_id"] = request_id.get()
        if current_caller.get() != UNNAMED:
            fields["caller"] = current_caller.get().name
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        moment = datetime.fromtimestamp(record.created, timezone.utc)
        if self._as_json:
            head = {
                "time": moment.isoformat(timespec="milliseconds"),
                "level": record.levelname.lower(),
                "tier": self._tier,
                "message": record.getMessage(),
            }
            return json.dumps(head | fields | ({"exception": trace} if trace else {}), ensure_ascii=False)
        details = "".join(f" {name}={value}" for name, value in fields.items())
        line = f"{moment.astimezone():%H:%M:%S} {record.levelname:<7} {self._tier:<12} {record.getMessage()}"
        return f"{line}{details}\n{trace}".rstrip()


def configure_logging(tier: str, settings: "TierSettings") -> None:
    as_json = settings.log_format == "json" or (settings.log_format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(tier, as_json))
    logging.basicConfig(level=settings.log_level, handlers=[handler], force=True)
    logging.captureWarnings(True)
    # These narrate every call or every worker's start, which our own lines already cover.
    for chatty in ("httpx", "httpcore", "uvicorn", "uvicorn.error"):
        logging.getLogger(chatty).setLevel(max(logging.WARNING, logging.root.level))
