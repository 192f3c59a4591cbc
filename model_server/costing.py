"""Learns what a request will cost by tokenizing it, and says how much of it would fit."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from anaume import limits
from anaume.errors import LimitExceeded
from model_server.items import Item
from model_server.scheduling.admission import check_possible
from model_server.scheduling.pacing import Pacer
from model_server.scheduling.ticket import Runner, Terms, Ticket

# This much of an answer takes the room of one token.
_CHARS_PER_TOKEN = 200
# Japanese takes this many bytes for each character in UTF-8.
_BYTES_PER_CHAR = 3
# An array is interactive only if it is this small a part of a batch, so that a few cannot hold up single texts.
_SMALL_ARRAY = 1 / 4
# Tokenizing an array stops once it has taken this long, if the array is then clearly too large.
_JUDGED_AFTER_SECONDS = 0.25


async def tokenize(copies: Mapping[Item, int], cached_bytes: int, terms: Terms, pacer: Pacer) -> None:
    """Gives each item its task or its error. `copies` says how often each one is in the body."""
    all_chars, chars, work, answer_chars = sum(item.chars for item in copies), 0, 0, cached_bytes // _BYTES_PER_CHAR
    own_seconds = seconds = 0.0
    _check_limits(work, answer_chars)
    for item, count in copies.items():
        own_seconds += await pacer.run(terms.caller, item.chars, partial(_timed_task, item), may_refuse=not chars)
        chars += max(1, item.chars)
        if task := item.task:
            work += count * (task.held_tokens + task.other_work)
            answer_chars += count * task.answer_chars
            seconds += task.tokens * task.token_cost * item.model.speed.best
        # Some text is slow to split into few tokens, so that time counts too.
        whole = (own_seconds + seconds) * all_chars / chars
        if own_seconds > _JUDGED_AFTER_SECONDS and chars < all_chars and whole > 2 * terms.timeout:
            check_possible(whole, terms.timeout, partial(advice, list(copies)))
        _check_limits(work, answer_chars)


def ticket_for(items: Sequence[Item], terms: Terms) -> Ticket:
    tokens, size = Counter[Runner](), 0
    for item in items:
        if task := item.task:
            tokens[item.model] += round(task.tokens * task.token_cost)
            size += max(1, task.tokens, task.answer_chars // _CHARS_PER_TOKEN)
    batch = max((model.packer.capacity for model in tokens), default=0)
    return Ticket(terms, size > batch * (_SMALL_ARRAY if len(items) > 1 else 1), dict(tokens), size)


def advice(items: Sequence[Item], part: float) -> str:
    if len(items) > 1:
        count = int(len(items) * part)
        return f" About {count:,} of its {len(items):,} items would fit." if count else ""
    if not (task := items[0].task) or not task.advice or not part:
        return ""
    # Where each pass reads the whole text, the cost grows with the square of its length.
    chars = int(items[0].request.chars * max(part, math.sqrt(part * task.window_part)))
    return f" About {chars:,} of its {items[0].request.chars:,} characters would fit. {task.advice}"


def _timed_task(item: Item) -> float:
    started = time.thread_time()
    item.make_task()
    return time.thread_time() - started


def _check_limits(tokens: int, answer_chars: int) -> None:
    if tokens > limits.MAX_REQUEST_TOKENS:
        raise LimitExceeded(
            f"The request needs the model to read over the limit of {limits.MAX_REQUEST_TOKENS:,} tokens; split it."
        )
    if answer_chars > limits.MAX_RESPONSE_CHARS:
        raise LimitExceeded(
            f"The answer would be over the limit of {limits.MAX_RESPONSE_CHARS:,} characters; "
            "lower 'top_k', or split the request."
        )
