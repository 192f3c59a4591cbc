"""Finds the modules of a sparse model in the folders that sentence-transformers writes."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from anaume.errors import TraceError
from tracing.sources.config_files import read_mapping, read_settings
from tracing.sources.source import IDF_FILE, MODULES_FILE, Source

_NETWORKS, _POOLING = ("MLMTransformer", "Transformer"), "SpladePooling"


class Module(NamedTuple):
    kind: str
    files: Source


def network_in(source: Source) -> Source:
    """The folder of a sparse model's network, which a router keeps below its own. Any other source is left as it is."""
    modules = modules_of(source, "document")
    kinds = [each.kind for each in modules]
    is_sparse = read_settings(source, "config_sentence_transformers.json").get("model_type") == "SparseEncoder"
    if not is_sparse and _POOLING not in kinds:
        return replace(source, sparse_root=source) if (source.folder / IDF_FILE).is_file() else source
    if kinds not in [[network, _POOLING] for network in _NETWORKS]:
        raise refused(source, f"the modules {kinds}, and not a network and then {_POOLING}")
    return replace(modules[0].files, sparse_root=source)


def refused(root: Source, setting: str) -> TraceError:
    return TraceError(f"{root.origin} is a sparse model with {setting}, whose vectors anaume would get wrong.")


def modules_of(root: Source, route: str) -> list[Module]:
    """Those that a query or a document goes through."""
    if not (path := root.folder / MODULES_FILE).is_file():
        return []
    listed = read_mapping(path, f"{MODULES_FILE} of {root.origin}", lambda content: {"": json.loads(content)})[""]
    try:
        return [module for each in listed for module in _expanded(root, each["type"], each["path"], route)]
    except (AttributeError, LookupError, TypeError, RecursionError) as error:
        raise TraceError(f"Cannot tell the {route} modules of {root.origin}: {error!r}.") from None


def _expanded(parent: Source, name: Any, path: Any, route: str) -> Iterator[Module]:
    if not re.fullmatch(r"(\w[\w.-]*)?", path):
        raise TraceError(f"{parent.origin} has a module at {path!r}, which is not one of its own folders.")
    # Each release keeps its classes in other packages. A class from elsewhere keeps its whole name, and is refused.
    kind, files = name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name, parent.below(path)
    if kind != "Router":
        yield Module(kind, files)
        return
    router = read_settings(files, "router_config.json")
    if router["parameters"].get("route_mappings"):
        raise refused(parent, "route_mappings")
    for each in router["structure"][route]:
        yield from _expanded(files, router["types"][each], each, route)
