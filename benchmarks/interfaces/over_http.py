"""The native routes and each dialect, as bytes on the wire."""

import csv
import io
import json
from functools import cached_property, partial
from typing import Any

from anaume.limits import MAX_ARRAY_LENGTH
from benchmarks.interfaces.base import CLIENTS, Ask, Interface, Subject
from benchmarks.interfaces.tasks import Gist, Request, Task
from benchmarks.load import Case, with_clients


class _Whole(Case):
    """Its text is the whole body."""

    @cached_property
    def body(self) -> bytes:
        return self.text.encode()


def _encoded(content: object) -> bytes:
    return json.dumps(content, ensure_ascii=False).encode()


def _post(subject: Subject, route: str, body: bytes, kind: str = "application/json") -> str:
    response = subject.service.client.post(route.format(subject.name), content=body, headers={"content-type": kind})
    if response.status_code != 200:
        raise SystemExit(f"{route} answered {response.status_code}: {response.text}")
    return response.text


def _post_json(subject: Subject, route: str, content: object) -> Any:
    return json.loads(_post(subject, route, _encoded(content)))


def _texts(requests: list[Request]) -> list[str]:
    return [each["text"] for each in requests]


def _singly(route: str, subject: Subject, task: Task, requests: list[Request]) -> list[Gist]:
    cases = [_Whole(_encoded(each).decode()) for each in requests]
    run = with_clients(subject.service.url + route.format(subject.name), cases, CLIENTS, 0)
    if failed := set(run.statuses) - {200}:
        raise SystemExit(f"{route} answered {failed}.")
    answers = dict(run.answers)
    return [task.gist(json.loads(answers[case])) for case in cases]


def _json_lines(subject: Subject, task: Task, requests: list[Request]) -> list[Gist]:
    lines = _post(subject, "/invocations", b"\n".join(map(_encoded, requests)), "application/jsonlines")
    return [task.gist(json.loads(line)) for line in io.StringIO(lines)]


def _csv(subject: Subject, task: Task, requests: list[Request]) -> list[Gist]:
    csv.writer(body := io.StringIO()).writerows(zip(_texts(requests)))
    rows = _post(subject, "/invocations", body.getvalue().encode(), "text/csv")
    return [row[0] for row in csv.reader(io.StringIO(rows))]


def _in_arrays(ask: Ask) -> Ask:
    """One array after another, each as long as the service allows."""
    return lambda subject, task, requests: [
        gist
        for first in range(0, len(requests), MAX_ARRAY_LENGTH)
        for gist in ask(subject, task, requests[first : first + MAX_ARRAY_LENGTH])
    ]


@_in_arrays
def _array(subject: Subject, task: Task, requests: list[Request]) -> list[Gist]:
    return [*map(task.gist, _post_json(subject, "/invocations", requests))]


@_in_arrays
def _hugging_face(subject: Subject, task: Task, requests: list[Request]) -> list[Gist]:
    answers = _post_json(subject, "/invocations", {"inputs": _texts(requests)})
    return [each[0]["token_str"] for each in (answers if len(requests) > 1 else [answers])]


@_in_arrays
def _mlflow(subject: Subject, task: Task, requests: list[Request]) -> list[Gist]:
    frame = {"columns": ["text"], "data": [*zip(_texts(requests))]}
    return list(_post_json(subject, "/invocations", {"dataframe_split": frame})["predictions"])


@_in_arrays
def _kserve_infer(subject: Subject, task: Task, requests: list[Request]) -> list[Gist]:
    tensor = {"name": "text", "datatype": "BYTES", "shape": [len(requests)], "data": _texts(requests)}
    outputs = _post_json(subject, "/v2/models/{}/infer", {"inputs": [tensor], "parameters": task.options})["outputs"]
    return list(next(each["data"] for each in outputs if each["name"] == "output-0"))


@_in_arrays
def _kserve_predict(subject: Subject, task: Task, requests: list[Request]) -> list[Gist]:
    # Its default is one candidate, and the search for whole words depends on how many are asked for.
    content = {"instances": _texts(requests), "parameters": {"top_k": 5, **task.options}}
    return list(_post_json(subject, "/v1/models/{}:predict", content)["predictions"])


INTERFACES = {
    "http": Interface(partial(_singly, "/invocations")),
    "array": Interface(_array),
    "json-lines": Interface(_json_lines),
    "csv": Interface(_csv, ["fill"]),
    "torchserve": Interface(partial(_singly, "/predictions/{}")),
    "hugging-face": Interface(_hugging_face, ["fill"]),
    "mlflow": Interface(_mlflow, ["fill"]),
    "kserve-infer": Interface(_kserve_infer, ["fill", "whole-word"]),
    "kserve-predict": Interface(_kserve_predict, ["fill", "whole-word"]),
}
