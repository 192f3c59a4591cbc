"""The Open Inference Protocol, which KServe and Triton speak, and KServe's older `:predict` route."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response

import anaume
from anaume.api.requests import SURROGATE
from anaume.errors import InvalidRequest, Refusal, UnknownModel
from anaume.http.body import decode_json
from anaume.http.responses import json_response
from anaume.logs import request_id
from web_server.dialects.base import Dialect, Gateway
from web_server.dialects.huggingface import error_response
from web_server.dialects.kserve.tensors import Output, read_message, write_message
from web_server.proxy import Exchange, Fills, checked, encode_json

# KServe's own fill-mask server has the first of these alone.
_OUTPUTS = {"output-0": ("BYTES", [-1]), "labels": ("BYTES", [-1, -1]), "scores": ("FP32", [-1, -1])}
_OPTIONS = ("top_k", "whole_word")
# These steer Triton's scheduler, or how KServe decodes a tensor.
_IGNORED = {
    "binary_data_output",
    "content_type",
    "priority",
    "sequence_end",
    "sequence_id",
    "sequence_start",
    "timeout",
}
_MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
_LIVE, _READY = "/v2/health/live", "/v2/health/ready"


def add_routes(app: FastAPI, gateway: Gateway) -> None:
    async def versions(request: Request) -> list[str]:
        """All the versions of the model that the URL names. It raises if an inference at that URL would find none."""
        asked, info = _model(request), await gateway.info()
        if asked not in (*info.available, *map(_name, info.defaults)):
            raise UnknownModel(f"There is no model {asked[:200]!r}.")
        name = _name(asked) if asked in info.available else asked
        return [each.rpartition(":")[2] for each in info.available if _name(each) == name]

    async def server(_: Request) -> Response:
        return json_response({"name": "anaume", "version": anaume.__version__, "extensions": ["binary_tensor_data"]})

    async def live(_: Request) -> Response:
        return json_response({"live": True})

    async def ready(_: Request) -> Response:
        await gateway.check_ready()
        return json_response({"live": True, "ready": True})

    async def model_ready(request: Request) -> Response:
        await versions(request)
        await gateway.check_ready()
        return json_response({"name": request.path_params["name"], "ready": True})

    async def metadata(request: Request) -> Response:
        outputs = [{"name": name, "datatype": kind, "shape": shape} for name, (kind, shape) in _OUTPUTS.items()]
        model = {"name": request.path_params["name"], "versions": await versions(request), "platform": "anaume"}
        return json_response(
            model | {"inputs": [{"name": "text", "datatype": "BYTES", "shape": [-1]}], "outputs": outputs}
        )

    async def names(_: Request) -> Response:
        """A key that may not use a model's default version has to name its own."""
        info = await gateway.info()
        plain = [*map(_name, info.defaults)]
        return json_response({"models": plain + [each for each in info.available if _name(each) not in plain]})

    async def infer(request: Request) -> Response:
        return await gateway.proxy.handle(request, _infer, _model(request))

    async def predict(request: Request) -> Response:
        return await gateway.proxy.handle(request, _predict, _model(request))

    reading = {"/v2": server, _LIVE: live, _READY: ready, "/v1/models": names, "/v1/models/{name}": model_ready}
    posting = {"/v1/models/{name}:predict": predict}
    for path in _MODEL_PATHS:
        reading |= {path: metadata, f"{path}/ready": model_ready}
        posting[f"{path}/infer"] = infer
    for method, routes in (("GET", reading), ("POST", posting)):
        for path, route in routes.items():
            app.add_api_route(path, route, methods=[method], include_in_schema=False)


def _model(request: Request) -> str:
    return ":".join(request.path_params.values())


def _name(model: str) -> str:
    return model.rpartition(":")[0]


async def _infer(exchange: Exchange) -> Response:
    message, inputs = read_message(exchange)
    options = _options(message.parameters)
    if "targets" in inputs:
        options = {"targets": (targets := inputs.pop("targets")), "top_k": max(1, len(targets))} | options
    if len(inputs) != 1:
        raise InvalidRequest("Send one input with the texts, under any name, and if you like one named 'targets'.")
    asked = [each.name for each in message.outputs or []]
    if not _OUTPUTS.keys() >= set(asked) or len(set(asked)) < len(asked):
        raise InvalidRequest(f"The outputs are {', '.join(_OUTPUTS)}. Ask for each of them once at most.")
    if SURROGATE.search(message.id or ""):
        raise InvalidRequest("'id' has a lone surrogate; send whole characters.")
    answers, best = await _fill(exchange, inputs.popitem()[1], options)
    rows = [each["masks"][0]["candidates"] for each in answers]
    shape = [len(rows), max(map(len, rows), default=0)]
    cells = [each for row in rows for each in row + [{"token_str": "", "score": 0.0}] * (shape[1] - len(row))]
    outputs = {
        "output-0": Output("BYTES", shape[:1], best),
        "labels": Output("BYTES", shape, [each["token_str"] for each in cells]),
        "scores": Output("FP32", shape, [each["score"] for each in cells]),
    }
    name, _, version = answers[0]["model"].rpartition(":") if answers else (exchange.model, "", None)
    head = {"model_name": name, "model_version": version, "id": message.id or request_id.get()}
    return write_message(head, outputs, message)


async def _predict(exchange: Exchange) -> Response:
    content = decode_json(exchange.body, exchange.headers)
    texts = content.get("instances", content.get("inputs")) if isinstance(content, dict) else None
    if isinstance(texts, list):  # TorchServe's envelope for KServe wraps each text.
        texts = [each.get("data") or each.get("body") if isinstance(each, dict) else each for each in texts]
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise InvalidRequest('The body must list its texts, as in {"instances": ["空は[MASK]。"]}.')
    _, best = await _fill(exchange, texts, {"top_k": 1} | _options(content.get("parameters")))
    return exchange.respond({"predictions": best})


def _options(parameters: object) -> dict[str, Any]:
    if not isinstance(parameters := parameters or {}, Mapping):
        raise InvalidRequest("""'parameters' must be an object, such as {"top_k": 3}.""")
    if unknown := parameters.keys() - {*_OPTIONS, *_IGNORED}:
        raise InvalidRequest(f"Unknown parameter {min(unknown)[:60]!r}; the parameters are {' and '.join(_OPTIONS)}.")
    return {name: parameters[name] for name in _OPTIONS if name in parameters}


async def _fill(
    exchange: Exchange, texts: list[str], options: dict[str, Any], may_repeat: bool = True
) -> tuple[list[dict[str, Any]], list[str]]:
    """The native answers, and each text's best words."""
    answers = await exchange.fill(Fills(texts, options, as_pipeline=False))
    try:
        return answers, await _best(exchange, answers)
    except Refusal as error:
        if not (may_repeat and error.code == UnknownModel.code):
            raise
    # The version that answered has been unloaded since, and no other can be trusted to decode its tokens.
    return await _fill(exchange, texts, options, may_repeat=False)


async def _best(exchange: Exchange, answers: list[dict[str, Any]]) -> list[str]:
    """For each text, its blanks' best tokens decoded together, as in KServe. Targets and whole words get spaces."""
    best = [[each for mask in answer["masks"] for each in mask["candidates"][:1]] for answer in answers]
    if any(len(row) > 1 and not row[0].get("tokens") for row in best):
        body = encode_json({"model": answers[0]["model"], "tokens": [[each["token"] for each in row] for row in best]})
        return list(checked(await exchange.send("decode", body, {})).json())
    words = [[each["token_str"] for each in row] for row in best]
    return [" ".join([*row[:1], *map(str.strip, row[1:])]) for row in words]


DIALECT = Dialect(add_routes, open_paths=(_LIVE, _READY), error_response=error_response, error_prefixes=("/v1/", "/v2"))
