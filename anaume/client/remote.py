"""Clients for a running service."""

import asyncio
import itertools
import math
import random
import re
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from pydantic import ValidationError

from anaume.api.service import ErrorAnswer
from anaume.client.many import Call
from anaume.client.methods import AsyncMethods, Methods
from anaume.client.proxies import proxy_for
from anaume.errors import ServiceError

DEFAULT_URL = "http://127.0.0.1:8080"
_RETRIED_STATUSES = (429, 502, 503)
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 60.0
# The service ends a request at its timeout. The client waits this much longer to hear why.
_GRACE_SECONDS = 0.25
# httpx's pool slows sharply when many more calls than this wait in it, so the rest wait outside.
_CONNECTIONS = 32


class Client(Methods):
    """Retries a refusal for load or a lost connection `retries` times, waiting as `Retry-After` asks."""

    def __init__(
        self, url: str = DEFAULT_URL, *, api_key: str | None = None, timeout: float = 60, retries: int = 3
    ) -> None:
        self._http = httpx.Client(**_http_options(url, api_key, httpx.HTTPTransport))
        self._retries, self._timeout = retries, timeout

    def close(self) -> None:
        self._http.close()

    def _call(self, call: Call) -> Any:
        request, outcome = _request(self._http, call), _Outcome(self._timeout)
        for attempt in itertools.count():
            with outcome:
                outcome.response = self._http.send(outcome.timed(request))
            if (wait := outcome.wait(attempt, self._retries)) is None:
                break
            time.sleep(wait)
        return outcome.result(call, request)


class AsyncClient(AsyncMethods):
    """`Client`, for asyncio."""

    def __init__(
        self, url: str = DEFAULT_URL, *, api_key: str | None = None, timeout: float = 60, retries: int = 3
    ) -> None:
        self._http = httpx.AsyncClient(**_http_options(url, api_key, httpx.AsyncHTTPTransport))
        self._retries, self._timeout = retries, timeout
        self._connections = asyncio.Semaphore(_CONNECTIONS)

    async def close(self) -> None:
        await self._http.aclose()

    async def _call(self, call: Call) -> Any:
        request, outcome = _request(self._http, call), _Outcome(self._timeout)
        for attempt in itertools.count():
            async with self._connections:
                with outcome:
                    outcome.response = await self._http.send(outcome.timed(request))
            if (wait := outcome.wait(attempt, self._retries)) is None:
                break
            await asyncio.sleep(wait)
        return outcome.result(call, request)


class _Outcome:
    """The latest attempt's response, or the failure to get one, which it catches."""

    response: httpx.Response | httpx.RequestError

    def __init__(self, timeout: float | None) -> None:
        self._timeout = self._left = timeout or math.inf

    def timed(self, request: httpx.Request) -> httpx.Request:
        """The attempts and the waits between them share the timeout."""
        self._sent_at = time.monotonic()
        if math.isfinite(self._left):
            request.headers["x-request-timeout"] = f"{self._left:g}"
            request.extensions["timeout"] = httpx.Timeout(self._left + _GRACE_SECONDS).as_dict()
        return request

    def __enter__(self) -> None: ...

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        if isinstance(error, httpx.RequestError):
            self.response = error
        return isinstance(error, httpx.RequestError)

    def wait(self, attempt: int, retries: int) -> float | None:
        """Seconds until the next attempt; None if there is to be none."""
        response = self.response
        if attempt >= retries or isinstance(response, httpx.ReadTimeout | httpx.DecodingError):
            return None
        wait = min(_LONGEST_WAIT, _FIRST_WAIT * 2.0 ** min(attempt, 10))
        if isinstance(response, httpx.Response):
            asked = _retry_after(response.headers.get("retry-after", ""))
            if response.status_code not in _RETRIED_STATUSES or asked > _LONGEST_WAIT:
                return None
            wait = max(wait, asked)
        wait *= random.uniform(1, 1.25)  # So that callers refused together do not return together.
        self._left -= time.monotonic() - self._sent_at + wait
        # With under half of its time left, a request that would fit at first could be refused as too large.
        return wait if self._left >= self._timeout / 2 else None

    def result(self, call: Call, request: httpx.Request) -> Any:
        response, url = self.response, request.url.copy_with(userinfo=b"")
        if isinstance(response, httpx.DecodingError):
            raise ServiceError(f"The answer from {url} is damaged: {response}.", code="unexpected_answer") from response
        if isinstance(response, httpx.ReadTimeout):
            message = f"{url} took the request, but did not answer within your timeout of {self._timeout:g} s."
            raise ServiceError(message, code="deadline_exceeded") from response
        if isinstance(response, httpx.RequestError):
            cause = str(response) or type(response).__name__
            raise ServiceError(f"No answer from {url}: {cause}. Is anaume running there?") from response
        with suppress(ValidationError):
            if response.status_code == 200:
                return call.answer.validate_json(response.content)
            refusal = ErrorAnswer.model_validate_json(response.content)
            raise ServiceError(refusal.error, response.status_code, refusal.code, refusal.request_id)
        message = f"{url} answered {response.status_code}, but not as anaume does: {response.text[:200]!r}"
        raise ServiceError(message, response.status_code, "unexpected_answer")


def _http_options(url: str, api_key: str | None, transport: Callable[..., object]) -> dict[str, Any]:
    key = (api_key or "").strip()
    if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", key):  # The HTTP library's own error would show the key.
        raise ServiceError("The API key has a line break or another character that cannot be sent.")
    return {
        "base_url": (base := _base_url(url)),
        "headers": {"authorization": f"Bearer {key}".encode()} if api_key else {},
        "timeout": None,
        "transport": transport(
            verify=base.scheme == "https",  # Plain HTTP has no use for the certificates, which are slow to load.
            limits=httpx.Limits(max_connections=_CONNECTIONS),
            proxy=proxy_for(base),
        ),
    }


def _base_url(url: str) -> httpx.URL:
    if not str(url).startswith(("http://", "https://")):
        raise ServiceError(f"The URL must begin with http:// or https://, as in {DEFAULT_URL}.")
    try:
        base = httpx.URL(str(url).strip().rstrip("/").removesuffix("/invocations"))
        if not base.host or not 0 <= (base.port or 0) <= 65_535:
            raise ValueError("It needs a host, and any port must be 65535 or less")
        base.raw_host.decode().encode("idna")  # As the socket will.
    except (httpx.InvalidURL, ValueError) as error:
        raise ServiceError(f"The URL is malformed. {str(error).rstrip('.')}. Write it as in {DEFAULT_URL}.") from None
    return base


def _request(http: httpx.Client | httpx.AsyncClient, call: Call) -> httpx.Request:
    if http.is_closed:
        raise ServiceError("The client has been closed.")
    if call.body is None:
        return http.build_request("GET", call.route)
    return http.build_request("POST", call.route, content=call.body, headers={"content-type": "application/json"})


def _retry_after(header: str) -> float:
    with suppress(ValueError):
        return float(int(header) if header.isdecimal() else parsedate_to_datetime(header).timestamp() - time.time())
    return 0
