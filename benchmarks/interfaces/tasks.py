"""Makes each task's requests from a corpus, and says what in an answer must be right."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from model_server.text.tokenizer import Tokenizer

Request = dict[str, Any]
Gist = str | float
"""The part of an answer that is checked. For a fill it is the best word, which is all that some dialects give."""


class Task(NamedTuple):
    name: str
    """As the client and the commands know it."""
    options: Request
    fields: Callable[[str, int, int], Request]
    """The request's texts, given a text and the ends of one of its tokens."""
    gist: Callable[[Any], Gist]


def _blanked(text: str, start: int, end: int) -> Request:
    return {"text": f"{text[:start]}[MASK]{text[end:]}"}


def _whole(text: str, start: int, end: int) -> Request:
    return {"text": text}


def _with_a_slip(text: str, start: int, end: int) -> Request:
    return {"texts": [text, text[:end] + text[start:]]}


def _misread(text: str, start: int, end: int) -> Request:
    """With a scanner's errors, or a service could pass by giving back the text as it came."""
    return {"text": text.translate(str.maketrans("ーカロ", "一力口"))}


def _best_word(answer: Any) -> Gist:
    return "".join(answer["labels"][:1])


TASKS = {
    "fill": Task("fill", {}, _blanked, _best_word),
    "whole-word": Task("fill", {"whole_word": True}, _blanked, _best_word),
    "score": Task("score", {}, _whole, lambda answer: answer["log_probability"]),
    "rank": Task("rank", {}, _with_a_slip, lambda answer: sum(each["total"] for each in answer["ranking"])),
    "correct": Task("correct", {}, _misread, lambda answer: answer["text"]),
    "sparse": Task("sparse", {"top_k": 128}, _whole, lambda answer: sum(answer["values"])),
}


def requests_for(task: Task, sentences: Sequence[str], joined: int, tokenizer: Tokenizer) -> Iterator[Request]:
    """Without end. Each text is `joined` random sentences."""
    chooser = random.Random(0)
    if task is not TASKS["fill"]:  # One long sentence would be all of the work. Short ones make overheads weigh more.
        sentences = sorted(sentences, key=len)[: 1 + len(sentences) // 2]
    while True:
        text = " ".join(chooser.choices(sentences, k=joined))
        _, start, end = chooser.choice(tokenizer.split(text))
        yield {"task": task.name, **task.fields(text, start, end), **task.options}


def is_same(one: Gist, other: Gist) -> bool:
    """In some precisions, a score depends a little on what else is in its batch."""
    return one == other if isinstance(one, str) or isinstance(other, str) else math.isclose(one, other, rel_tol=0.01)
