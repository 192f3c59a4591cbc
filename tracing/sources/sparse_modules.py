"""Reads how a sparse model makes its vectors, from the folders of sentence-transformers or OpenSearch's idf.json."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from anaume.bundle.manifest import SparseSpec
from anaume.errors import TraceError
from tracing.sources.config_files import read_mapping, read_settings
from tracing.sources.source import IDF_FILE, MODULES_FILE, Source

_NETWORKS, _POOLING, _TABLE = ("MLMTransformer", "Transformer"), "SpladePooling", "SparseStaticEmbedding"
# These settings of the network do not change a masked language model's vectors.
_HARMLESS = ("modality_config", "module_output_name", "unpad_inputs")


class SparseModel(BaseModel):
    spec: SparseSpec
    max_seq_length: int | None = Field(None, ge=16)
    do_lower_case: bool | None = None
    pooling_strategy: Literal["max"] = "max"
    transformer_task: Literal["fill-mask"] = "fill-mask"


class _Module(NamedTuple):
    kind: str
    files: Source


def network_in(source: Source) -> Source:
    """The folder of a sparse model's network, which a router keeps below its own. Any other source is left as it is."""
    modules = _modules(source, "document")
    is_sparse = read_settings(source, "config_sentence_transformers.json").get("model_type") == "SparseEncoder"
    if not is_sparse and all(each.kind != _POOLING for each in modules):
        return replace(source, sparse_root=source) if (source.folder / IDF_FILE).is_file() else source
    if [each.kind for each in modules] not in [[network, _POOLING] for network in _NETWORKS]:
        raise refused(source, f"the modules {[each.kind for each in modules]}, and not a network and then {_POOLING}")
    return replace(modules[0].files, sparse_root=source)


def read_sparse_model(root: Source) -> SparseModel:
    """`root` is the `sparse_root` of a source."""
    found = [each.files for each in _modules(root, "document")]
    network = read_settings(found[0], "sentence_bert_config.json") if found else {}
    pooling = read_settings(found[-1], "config.json") if found else {}
    if found and not pooling:
        raise TraceError(f"{root.origin} lacks the settings in {found[-1].prefix}config.json. Copy the whole model.")
    if others := sorted({name for name in network if network[name]} - {*SparseModel.model_fields, *_HARMLESS}):
        raise refused(root, f"{others[0]}={network[others[0]]!r}")
    general = read_settings(root, "config_sentence_transformers.json")
    spec = {"activation": pooling.get("activation_function", "relu"), "top_k": general.get("max_active_dims")}
    if isinstance(prompts := general.get("prompts") or {}, dict):
        prompts = SparseSpec().prompts | {name: prompt for name, prompt in prompts.items() if prompt is not None}
    try:
        return SparseModel.model_validate(network | pooling | {"spec": spec | {"prompts": prompts}})
    except ValidationError as error:
        problem = error.errors()[0]
        raise refused(root, f"{problem['loc'][-1]}={problem['input']!r}") from None


def query_table_in(root: Source) -> Source | None:
    """The folder of the table of weights that a router has for queries."""
    modules = _modules(root, "query")
    if modules == _modules(root, "document"):
        return None
    if [each.kind for each in modules] != [_TABLE]:
        raise refused(root, f"the modules {[each.kind for each in modules]} for queries alone")
    return modules[0].files


def refused(root: Source, setting: str) -> TraceError:
    return TraceError(f"{root.origin} is a sparse model with {setting}, whose vectors anaume would get wrong.")


def _modules(root: Source, route: str) -> list[_Module]:
    """Those that a query or a document goes through."""
    if not (path := root.folder / MODULES_FILE).is_file():
        return []
    listed = read_mapping(path, f"{MODULES_FILE} of {root.origin}", lambda content: {"": json.loads(content)})[""]
    try:
        return [module for each in listed for module in _expanded(root, each["type"], each["path"], route)]
    except (AttributeError, LookupError, TypeError, RecursionError) as error:
        raise TraceError(f"Cannot tell the {route} modules of {root.origin}: {error!r}.") from None


def _expanded(parent: Source, name: Any, path: Any, route: str) -> Iterator[_Module]:
    if not re.fullmatch(r"(\w[\w.-]*)?", path):
        raise TraceError(f"{parent.origin} has a module at {path!r}, which is not one of its own folders.")
    # Each release keeps its classes in other packages. A class from elsewhere keeps its whole name, and is refused.
    kind, files = name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name, parent.below(path)
    if kind != "Router":
        yield _Module(kind, files)
        return
    router = read_settings(files, "router_config.json")
    if router["parameters"].get("route_mappings"):
        raise refused(parent, "route_mappings")
    for each in router["structure"][route]:
        yield from _expanded(files, router["types"][each], each, route)
