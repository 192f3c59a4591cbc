"""What a sparse model's files say about its tokens: how many it reads, and their weights in a query."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from anaume.errors import TraceError
from tracing.sources.config_files import read_settings
from tracing.sources.source import IDF_FILE, Source
from tracing.sources.sparse_modules import SparseModel, query_table_in, refused
from tracing.sources.weights import read_tensors
from tracing.tokenizers.base import ReferenceTokenizer

_SAMPLE = "The Café's ﾃﾞｰﾀは東北大学で整理した。"
_Load = Callable[[Source], ReferenceTokenizer]


def for_sparse(tokenizer: ReferenceTokenizer, root: Source, model: SparseModel, load: _Load) -> ReferenceTokenizer:
    """`load` reads another folder's tokenizer."""
    if model.do_lower_case and tokenizer.split(_SAMPLE) != tokenizer.split(_SAMPLE.lower()):
        raise refused(root, "do_lower_case=True and a tokenizer that keeps capitals")
    if tokenizer.positions_from_zero:  # sentence-transformers would have tuned it without rinna's conventions.
        raise refused(root, "rinna's tokenizer")
    try:
        weights = _query_weights(tokenizer, root, load)
    except (LookupError, OverflowError, TypeError, ValueError) as error:
        raise TraceError(f"{root.origin} has weights for queries that do not fit its tokens: {error!r}.") from None
    return replace(tokenizer, max_tokens=model.max_seq_length or tokenizer.max_tokens, query_weights=weights)


def _query_weights(tokenizer: ReferenceTokenizer, root: Source, load: _Load) -> list[float] | None:
    weights, vocabulary = np.zeros(len(tokenizer.labels), np.float32), tokenizer.library.get_vocab()
    if table := query_table_in(root):
        if (own := load(table)).labels != tokenizer.labels or own.split(_SAMPLE) != tokenizer.split(_SAMPLE):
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
