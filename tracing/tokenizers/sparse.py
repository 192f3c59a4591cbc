"""What a sparse model's files say about its tokens: how many it reads, and their weights in a query."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from anaume.errors import TraceError
from tracing.sources.config_files import read_settings
from tracing.sources.source import IDF_FILE, Source
from tracing.sources.sparse_modules import SparseModel, query_table_in, refused
from tracing.sources.weights import read_tensors
from tracing.tokenizers.base import ReferenceTokenizer

_SAMPLE = "The Café's ﾃﾞｰﾀは東北大学で整理した。"


def fit_to_sparse_model(tokenizer: ReferenceTokenizer, root: Source, model: SparseModel) -> ReferenceTokenizer:
    if model.do_lower_case and tokenizer.split(_SAMPLE) != tokenizer.split(_SAMPLE.lower()):
        raise refused(root, "do_lower_case=True and a tokenizer that keeps capitals")
    if tokenizer.positions_from_zero:  # sentence-transformers would have tuned it without rinna's conventions.
        raise refused(root, "rinna's tokenizer")
    return replace(tokenizer, max_tokens=model.max_seq_length or tokenizer.max_tokens)


def read_query_weights(
    root: Source, tokenizer: ReferenceTokenizer, size: int, load: Callable[[Source], ReferenceTokenizer]
) -> NDArray[np.float32] | None:
    """For a vocabulary of this `size`, or None if queries go through the network. `load` reads a tokenizer."""
    weights, vocabulary = np.zeros(size, np.float32), tokenizer.library.get_vocab()
    try:
        if table := query_table_in(root):
            own = load(table)
            if own.library.get_vocab() != vocabulary or own.split(_SAMPLE) != tokenizer.split(_SAMPLE):
                raise refused(root, "another tokenizer for queries")
            if path := read_settings(table, "config.json").get("path"):
                raise refused(root, f"its weights for queries at {path!r}")
            stored = read_tensors(table.fetch_weights()[0], root.origin)["weight"].float().numpy()
            weights[: max(len(stored), len(tokenizer.labels))] = stored
        elif (root.folder / IDF_FILE).is_file():
            for token, weight in read_settings(root, IDF_FILE).items():
                weights[vocabulary[token]] = weight
        else:
            return None
        return np.asarray_chkfinite(weights)
    except (LookupError, OverflowError, TypeError, ValueError) as error:
        raise TraceError(f"{root.origin} has weights for queries that do not fit its tokens: {error!r}.") from None
