"""Small sparse models as sentence-transformers saves them, and its vectors to hold anaume's against."""

import functools

import pytest
import torch
from sentence_transformers import SparseEncoder
from sentence_transformers.base.modules import Router, Transformer
from sentence_transformers.sparse_encoder.modules import SparseStaticEmbedding, SpladePooling

REAL = "opensearch-project/opensearch-neural-sparse-encoding-doc-v2-distill"
TOLERANCES = {"onnx": 1e-4, "torchscript": 1e-4, "native": 0.02}


def save_sparse(checkpoint, out, with_table=False, network=None, pooling=None, **options):
    """`with_table` puts the network behind a router, whose queries are looked up in a table of random weights."""
    modules = [
        Transformer(str(checkpoint), transformer_task="fill-mask", **network or {}),
        SpladePooling(**pooling or {}),
    ]
    if with_table:
        tokenizer = modules[0].tokenizer
        weights = torch.rand(len(tokenizer.get_vocab()), generator=torch.Generator().manual_seed(0)) * 4 - 0.5
        modules = [Router.for_query_document([SparseStaticEmbedding(tokenizer, weights)], modules)]
    SparseEncoder(modules=modules, device="cpu", **options).save(str(out), create_model_card=False)
    return out


@functools.cache
def encoder(source):
    model = SparseEncoder(str(source), device="cpu", trust_remote_code=False)
    if "distilbert" in repr(model).lower():  # LINE's tokenizer gives token types, which it does not take.
        model.tokenizer.model_input_names = ["input_ids", "attention_mask"]
    return model


def vectors(source, texts, side="document", **options):
    """Each text's {index: value}."""
    encode = getattr(encoder(source), f"encode_{side}" if side else "encode")
    rows = encode(list(texts), convert_to_sparse_tensor=False, **options)
    return [{index: float(row[index]) for index in row.nonzero().flatten().tolist()} for row in rows]


def assert_vector(answer, theirs, tolerance=1e-4):
    """`answer` is a native one, or {index: value}."""
    if "indices" in answer:
        assert answer["indices"] == sorted(set(answer["indices"]))
        assert len(answer["tokens"]) == len(answer["indices"])
        answer = dict(zip(answer["indices"], answer["values"], strict=True))
    assert theirs
    assert 0 not in answer.values()
    zeros = dict.fromkeys([*answer, *theirs], 0)
    assert zeros | answer == pytest.approx(zeros | theirs, abs=tolerance)
