"""The Dialect contract. A dialect is another server's wire format, translated to and from native requests."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI, Response

from anaume.api.service import Info
from anaume.errors import ApiError
from anaume.http.responses import response_for
from anaume.settings import GatewaySettings
from web_server.admin import Admin
from web_server.proxy import Fills, Handler, Proxy


@dataclass(frozen=True)
class Gateway:
    """What a dialect's routes may use."""

    settings: GatewaySettings
    proxy: Proxy
    admin: Admin
    answer: Handler
    """Answers any body that /invocations takes."""
    answer_json: Handler
    """The same, for a body that is one JSON value."""
    check_ready: Callable[[], Awaitable[None]]
    scrape: Callable[[], Awaitable[bytes]]
    """Gives both tiers' metrics."""
    info: Callable[[], Awaitable[Info]]
    """Gives the models that the caller may use."""


@dataclass(frozen=True)
class BodyFormat:
    """How a dialect shares /invocations. It is offered each JSON object that has one of `keys` and no `text`."""

    keys: tuple[str, ...]
    claims: Callable[[dict[str, Any]], bool]
    translate: Callable[[dict[str, Any]], Fills]


@dataclass(frozen=True)
class Dialect:
    add_routes: Callable[[FastAPI, Gateway], None] = lambda app, gateway: None
    open_paths: tuple[str, ...] = ()
    """Its routes that need no API key."""
    error_response: Callable[[ApiError], Response] = response_for
    error_prefixes: tuple[str, ...] = ()
    """Paths that start with one of these get `error_response`, as do its own ports and the bodies that it claims."""
    body_format: BodyFormat | None = None
    apps_by_port: Callable[[Gateway], Mapping[int, FastAPI]] = lambda gateway: {}
    """What it serves on ports of its own."""
