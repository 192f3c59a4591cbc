"""What the log and the metrics say about one request. It holds nothing that the caller typed."""

from contextvars import ContextVar
from dataclasses import dataclass

NO_TASK, MIXED = "none", "mixed"


@dataclass(slots=True)
class Usage:
    """It is filled in as the request proceeds, so a refused request has as much as was known by then."""

    task: str = ""
    model: str = ""
    """`NAME:VERSION`. Like the task, it is MIXED for an array that has several."""
    tokens_needed: int = 0
    """The cost that the tasks stated. An answer from the cache has none."""
    tokens_read: int = 0
    failed_items: int = 0
    """How many items got an error in place of an answer."""
    code: str = ""

    def note_task(self, task: str) -> None:
        self.task = _joined(self.task, task)

    def note_model(self, model: str) -> None:
        self.model = _joined(self.model, model)

    def add(self, call: "Usage") -> None:
        """For each call that the gateway makes for the request. If that is refused, the latest call is the cause."""
        self.note_task(call.task)
        self.note_model(call.model)
        self.tokens_read += call.tokens_read
        self.failed_items += call.failed_items
        self.tokens_needed, self.code = call.tokens_needed, call.code or self.code

    def log_fields(self, is_answered: bool) -> dict[str, object]:
        fields: dict[str, object] = {"task": self.task, "model": self.model}
        fields |= {"failed_items": self.failed_items} if is_answered else {"code": self.code}
        known = {name: value for name, value in fields.items() if value}
        tokens = self.tokens_read if is_answered else self.tokens_needed
        return known | ({"tokens": tokens} if tokens or (self.task and is_answered) else {})


def _joined(one: str, other: str) -> str:
    return MIXED if one and other and one != other else one or other


current_usage: ContextVar[Usage] = ContextVar("current_usage")
