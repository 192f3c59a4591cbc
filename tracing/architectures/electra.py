"""ELECTRA's generator computes as BERT does, and may have narrow embeddings. Its discriminator fills no blanks."""

from dataclasses import replace

from tracing.architectures.bert import BERT

ELECTRA = replace(
    BERT,
    model_class="ElectraForMaskedLM",
    words="electra.embeddings.word_embeddings",
    parts={
        "embedding_norm": "electra.embeddings.LayerNorm",
        "head": "generator_predictions.dense",
        "head_norm": "generator_predictions.LayerNorm",
        "decoder": "generator_lm_head",
    },
    head_bias="generator_lm_head.bias",
    head_always_gelu=True,
    projection="electra.embeddings_project",
    layers="electra.encoder.layer",
    holds_in_int16=False,
    uses_winograd=False,
)
