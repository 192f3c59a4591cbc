"""JSON Lines and CSV, as SageMaker Batch Transform sends them: one line out for each line in, in order."""

import asyncio
import csv
import io
import logging
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, islice
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json
from starlette.responses import Response

from anaume.api.service import error_content, status_of
from anaume.api.tasks import RETURN_ERRORS
from anaume.chunks import Chunks, estimated_tokens
from anaume.csv_rows import read_rows
from anaume.encoding import codec_of
from anaume.errors import ApiError, InvalidRequest, LimitExceeded, Refusal
from anaume.http.body import declared_codec, declares_json, decode_as, decode_json, media_type
from anaume.limits import MAX_RECORDS, MAX_RECORDS_ANSWER_BYTES
from anaume.usage import current_usage
from web_server.proxy import Exchange, Fills, checked, encode_json

log = logging.getLogger(__name__)

_CSV = "text/csv"
_JSON_LINES = ("application/jsonlines", "application/jsonl", "application/x-jsonlines", "application/x-ndjson")
_CSV_CANDIDATES = 5
_RETRY_SECONDS = 0.2
# After this part of the timeout, a body is refused if it needs this many times the time that is left.
_JUDGED_AFTER, _CLEARLY_LATE = 0.1, 1.5
# SageMaker's smallest payload is 1 MB, and it tells a container neither the job's task nor its timeout.
_TRANSFORM_ADVICE = (
    'Give the transform job BatchStrategy="SingleRecord" with SplitType="Line", and '
    'ModelClientConfig={"InvocationsTimeoutInSeconds": 3600}.'
)


class _Record(NamedTuple):
    place: int
    requests: list[object]
    headers: dict[str, str]
    shape: Callable[[list[Any]], object]
    """Makes its answer from those of its requests."""
    error: ApiError | None = None


def declared(headers: Mapping[str, str], transform_job: bool) -> bool:
    """In a transform job, application/json counts too: SageMaker splits it by lines, and one refusal fails its file."""
    return media_type(headers) in (_CSV, *_JSON_LINES) or (transform_job and declares_json(headers))


async def answer(exchange: Exchange, translate: Callable[[object], object]) -> Response:
    """A bad record gets its error in place. A fault of the service fails the whole request, so that it is retried.

    `translate` makes a native request, a list of them, or `Fills` from a JSON record.
    """
    given, visit = media_type(exchange.headers), exchange.visit
    as_csv = given == _CSV and "json" not in exchange.headers.get("accept", "")
    lines, codec = _split(exchange)
    read = _csv_request if given == _CSV else lambda text: translate(decode_json(text.encode(), {}))
    records = (_record(place, line, codec, read) for place, line in enumerate(lines))
    chunks = Chunks(records, lambda record: sum(map(estimated_tokens, record.requests)) or 1)
    output, size, done, failed, whole = [b""] * len(lines), 0, 0, 0, sum(map(len, lines)) + len(lines) or 1

    async def work() -> None:
        nonlocal size, done, failed
        while chunk := chunks.take():
            try:
                outcomes = await _outcomes(replace(exchange, scope={}), chunk.items)
            except ApiError as error:
                if chunks.split(chunk, error.code):
                    continue
                if error.status not in (400, 413, 422) or len(chunk.items) > 1:
                    raise
                outcomes = [error]
            chunks.note_answered(chunk)
            failed += sum(isinstance(outcome, ApiError) for outcome in outcomes)
            for record, outcome in zip(chunk.items, outcomes, strict=True):
                output[record.place] = line = (_csv_line(outcome) if as_csv else _json_line(outcome)) + b"\n"
                size, done = size + len(line), done + len(lines[record.place]) + 1
                visit.hold(len(line))
            if size > MAX_RECORDS_ANSWER_BYTES:
                raise LimitExceeded(f"The answers are over the limit of {MAX_RECORDS_ANSWER_BYTES:,} bytes; send less.")
            _check_time(exchange, len(lines), done / whole)

    workers = [asyncio.create_task(work()) for _ in range(2)]  # The model reads one chunk while the other travels.
    try:
        await asyncio.gather(*workers)
    except asyncio.CancelledError:
        if exchange.transform_job:  # SageMaker has stopped waiting, so only the log can say why.
            log.warning("A request ended with %d%% of its records done. %s", 100 * done // whole, _TRANSFORM_ADVICE)
        raise
    finally:
        for worker in workers:
            worker.cancel()
    current_usage.get().failed_items = failed  # Some records never reach the model server.
    written = _JSON_LINES[0] if given == _CSV and not as_csv else given
    # With no charset: SageMaker joins input to output only if their types are the same.
    return Response(b"".join(output), headers={"content-type": written})


def _record(place: int, line: bytes, codec: str, read: Callable[[str], object]) -> _Record:
    try:
        if isinstance(request := read(decode_as(line, codec)), Fills):
            return _Record(place, request.requests(), request.headers, request.shape)
    except ApiError as error:
        return _Record(place, [], {}, list, error.with_traceback(None))
    return _Record(place, request, {}, list) if isinstance(request, list) else _Record(place, [request], {}, _only)


async def _outcomes(exchange: Exchange, records: list[_Record]) -> list[object]:
    """Each record's answer or ApiError."""
    outcomes: list[object] = []
    for headers, group in groupby(records, lambda record: record.headers):
        alike = list(group)
        body = encode_json([each for record in alike for each in record.requests])
        while (response := await exchange.send(f"inferences?{RETURN_ERRORS}=true", body, headers)).status_code == 429:
            await asyncio.sleep(_RETRY_SECONDS)
            if len(records) > 1:  # A smaller chunk may fit. A lone record waits for room.
                break
        answers = iter(from_json(checked(response).content))
        outcomes += [record.error or _outcome(record, list(islice(answers, len(record.requests)))) for record in alike]
    return outcomes


def _outcome(record: _Record, answers: list[Any]) -> object:
    for index, each in enumerate(answers):
        if "error" in each:
            item = f"Array item {index}: " * (len(answers) > 1)
            return Refusal(status_of(each["code"]), each["code"], item + each["error"])
    return record.shape(answers)


def _only(answers: list[Any]) -> object:
    return answers[0]


def _check_time(exchange: Exchange, count: int, part_done: float) -> None:
    """The records' cost is not known in advance, so the first of them show whether all can be done in time."""
    timeout, seconds = exchange.visit.timeout, time.monotonic() - exchange.visit.arrived
    if seconds > timeout * _JUDGED_AFTER and seconds / part_done - seconds > _CLEARLY_LATE * max(0, timeout - seconds):
        raise LimitExceeded(
            f"At the present speed, the body's {count:,} records need about {seconds / part_done:,.0f} s, and its "
            f"deadline is {timeout:g} s. About {int(count * part_done * timeout / seconds / 2):,} would fit."
            + f" {_TRANSFORM_ADVICE}"
            * exchange.transform_job
        )


def _split(exchange: Exchange) -> tuple[list[bytes], str]:
    """Lines are decoded one by one, so that a bad byte spoils only its own."""
    # With no byte order mark, a NUL is a bad byte here, and no sign of UTF-16.
    body, codec = exchange.body, codec_of(exchange.body[:4].replace(b"\0", b" "), declared_codec(exchange.headers))
    if re.match("utf.(16|32)", codec):
        body, codec = decode_as(body, codec).encode(), "utf-8"
    if declares_json(exchange.headers):
        with suppress(ApiError):
            decode_json(exchange.body, exchange.headers)
            return [body], codec  # One value, perhaps over many lines.
    if body.count(b"\n") > MAX_RECORDS:
        raise LimitExceeded(f"The body has over the limit of {MAX_RECORDS:,} lines; split it.")
    lines = body.removesuffix(b"\n").split(b"\n") if body else []
    return [line.removesuffix(b"\r") for line in lines], codec


def _csv_request(line: str) -> dict[str, Any]:
    text, *others = next(read_rows([line], "The record")) or [""]
    if not any(cell.strip() for cell in others):
        return {"text": text}
    if any(others[1:]) or not (index := re.fullmatch(r"\s*([0-9]{1,9})(\.0*)?\s*", others[0])):
        raise InvalidRequest("A CSV record is a text, then an optional mask_index. Quote a text that has commas.")
    return {"text": text, "mask_index": int(index[1])}


def _json_line(outcome: object) -> bytes:
    return to_json(error_content(outcome) if isinstance(outcome, ApiError) else outcome)


def _csv_line(outcome: Any) -> bytes:
    candidates, error = ([], str(outcome)) if isinstance(outcome, ApiError) else (outcome["masks"][0]["candidates"], "")
    cells = [str(candidate[name]) for candidate in candidates for name in ("token_str", "score")]
    cells += [""] * (2 * _CSV_CANDIDATES - len(cells)) + [error]
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(cell.replace("\r", "\\r").replace("\n", "\\n") for cell in cells)
    return line.getvalue().encode()
