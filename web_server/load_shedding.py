"""After a 429 from the model server, a gateway worker briefly refuses that caller's like requests by itself.

Asking the model server costs ten times as much, and on shared cores that time is lost to the model.
"""

import re
import time
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from anaume.errors import Overloaded
from anaume.http.gate import Visit, has_body, visit_of
from anaume.http.responses import ERROR_SHAPE
from anaume.usage import current_usage

# In a request's scope, once the model server has refused it: the seconds of work that were in its way.
BACKLOG = "anaume.backlog"
# A refusal is repeated for this part of the backlog and a second at most, so it ends long before the queue is empty.
_PART, _LONGEST_SECONDS = 0.25, 1.0
# It is not worth searching a larger body.
_LARGEST_BODY = 16 * 1024
# The fields' names, with the values that choose a model and a cost. Quotes in a JSON text are escaped.
_FIELDS = re.compile(rb'"(?:model|task|top_k)"\s*:\s*(?:"[^"]*"|\d+)|"\w+"\s*:|^\s*\[')


@dataclass
class _Refusal:
    until: float
    backlog_seconds: float
    size: int
    timeout: float
    dialect: dict[str, Any]
    task: str
    places: int = 0
    """Each like request that is answered leaves room for one more, so the queue is refilled evenly."""

    def covers(self, visit: Visit) -> bool:
        """A smaller request may fit, or belong in the other lane, and one with more time may fit too."""
        return time.monotonic() < self.until and len(visit.body) >= self.size and visit.timeout <= self.timeout


class RepeatRefusals:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._refusals: dict[Hashable, _Refusal] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if refusal := self._covering(scope):
            if not refusal.places:
                scope.update(refusal.dialect)
                current_usage.get().task = refusal.task
                raise Overloaded(refusal.backlog_seconds)
            refusal.places -= 1
        try:
            await self._app(scope, receive, send)
        finally:
            if refusal := self._covering(scope):
                refusal.places = 0 if BACKLOG in scope else refusal.places + 1
            elif (backlog := scope.get(BACKLOG)) and (likeness := _likeness(scope)):
                now, dialect = time.monotonic(), {name: scope[name] for name in [ERROR_SHAPE] if name in scope}
                self._refusals = {each: refusal for each, refusal in self._refusals.items() if refusal.until > now}
                until, visit = now + min(_LONGEST_SECONDS, backlog * _PART), visit_of(scope)
                task = current_usage.get().task
                self._refusals[likeness] = _Refusal(until, backlog, len(visit.body), visit.timeout, dialect, task)

    def _covering(self, scope: Scope) -> _Refusal | None:
        if all(each.until < time.monotonic() for each in self._refusals.values()):
            self._refusals.clear()
            return None
        refusal = self._refusals.get(_likeness(scope))
        return refusal if refusal and refusal.covers(visit_of(scope)) else None


def _likeness(scope: Scope) -> Hashable:
    """None where the fields cannot be seen, as in UTF-16."""
    if not has_body(scope) or len((visit := visit_of(scope)).body) > _LARGEST_BODY or b"\0" in visit.body[:4]:
        return None
    return visit.caller, scope["path"], scope["query_string"], frozenset(_FIELDS.findall(visit.body))
