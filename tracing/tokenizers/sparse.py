"""Reads how a sparse model turns its tokens into vectors: its settings, and its weights for queries."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from anaume.bundle.manifest import SparseSpec
from anaume.errors import TraceError
from tracing.sources.config_files import read_settings
from tracing.sources.source import IDF_FILE, Source
from tracing.sources.sparse_modules import modules_of, refused
from tracing.sources.weights import read_tensors
from tracing.tokenizers.base import ReferenceTokenizer

# These settings of the network do not change a masked language model's vectors.
_HARMLESS = ("modality_config", "module_output_name", "unpad_inputs")
_SAMPLE = "The Café's ﾃﾞｰﾀは東北大学で整理した。"
_Load = Callable[[Source], ReferenceTokenizer]


class SparseModel(BaseModel, extra="forbid"):
    spec: SparseSpec
    query_weights: list[float] | None
    """Each token's, if it runs no network on queries."""
    max_seq_length: int | None = Field(None, ge=16)
    pooling_strategy: Literal["max"]
    transformer_task: Literal["fill-mask"] = "fill-mask"


def read_sparse_model(root: Source, tokenizer: ReferenceTokenizer, load: _Load) -> SparseModel:
    """`root` is the `sparse_root` of a source, and `load` reads another folder's tokenizer."""
    found = [each.files for each in modules_of(root, "document")]
    network = read_settings(found[0], "sentence_bert_config.json") if found else {}
    pooling = read_settings(found[-1], "config.json") if found else {}
    if found and not pooling:
        raise TraceError(f"{root.origin} lacks the settings in {found[-1].prefix}config.json. Copy the whole model.")
    if network.pop("do_lower_case", False) and tokenizer.split(_SAMPLE) != tokenizer.split(_SAMPLE.lower()):
        raise refused(root, "do_lower_case=True and a tokenizer that keeps capitals")
    if tokenizer.positions_from_zero:  # sentence-transformers would have tuned it without rinna's conventions.
        raise refused(root, "rinna's tokenizer")
    general = read_settings(root, "config_sentence_transformers.json")
    spec = {"activation": pooling.get("activation_function", "relu"), "top_k": general.get("max_active_dims")}
    if isinstance(prompts := general.get("prompts") or {}, dict):
        prompts = SparseSpec().prompts | {name: prompt for name, prompt in prompts.items() if prompt is not None}
    settings = {name: value for name, value in network.items() if value and name not in _HARMLESS}
    settings |= {"pooling_strategy": pooling.get("pooling_strategy", "max"), "spec": spec | {"prompts": prompts}}
    try:
        return SparseModel.model_validate(settings | {"query_weights": _query_weights(root, tokenizer, load)})
    except ValidationError as error:
        problem = error.errors()[0]
        raise refused(root, f"{problem['loc'][-1]}={problem['input']!r}") from None
    except (LookupError, OverflowError, TypeError, ValueError) as error:
        raise TraceError(f"{root.origin} has weights for queries that do not fit its tokens: {error!r}.") from None


def _query_weights(root: Source, tokenizer: ReferenceTokenizer, load: _Load) -> list[float] | None:
    weights, vocabulary = np.zeros(len(tokenizer.labels), np.float32), tokenizer.library.get_vocab()
    if (modules := modules_of(root, "query")) != modules_of(root, "document"):
        if (kinds := [each.kind for each in modules]) != ["SparseStaticEmbedding"]:
            raise refused(root, f"the modules {kinds} for queries alone")
        own = load(table := modules[0].files)
        if own.labels != tokenizer.labels or own.split(_SAMPLE) != tokenizer.split(_SAMPLE):
            raise refused(root, "another tokenizer for queries")
        if path := read_settings(table, "config.json").get("path"):
            raise refused(root, f"its weights for queries at {path!r}")
        weights[:] = read_tensors(table.fetch_weights()[0], root.origin)["weight"].float().numpy()[: len(weights)]
    elif (root.folder / IDF_FILE).is_file():
        idf = read_settings(root, IDF_FILE)
        weights[[vocabulary[token] for token in idf]] = [*idf.values()]
        weights[tokenizer.spec.special_ids] = 0  # OpenSearch's code lets none of these add to a score.
    else:
        return None
    return [*map(float, np.asarray_chkfinite(weights))]
