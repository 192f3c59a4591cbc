"""The Python client, and `anaume.load`."""

from anaume.client.methods import Methods
from benchmarks.interfaces.base import Interface
from benchmarks.interfaces.tasks import Gist, Request, Task


def _ask(model: Methods, task: Task, requests: list[Request]) -> list[Gist]:
    if len(requests) > 1:
        answers = getattr(model, f"{task.name}_many")(requests)
    else:
        answers = [getattr(model, task.name)(each.get("text") or each["texts"], **task.options) for each in requests]
    return [task.gist(answer.model_dump()) for answer in answers]


INTERFACES = {
    "client": Interface(lambda subject, task, requests: _ask(subject.client, task, requests)),
    "load": Interface(lambda subject, task, requests: _ask(subject.loaded, task, requests)),
}
