"""RoBERTa, XLM-R and CamemBERT compute as BERT does, except in how they number positions and in their head."""

from dataclasses import replace

from tracing.architectures.bert import BERT

ROBERTA = replace(
    BERT,
    model_class="RobertaForMaskedLM",
    words="roberta.embeddings.word_embeddings",
    parts={
        "embedding_norm": "roberta.embeddings.LayerNorm",
        "head": "lm_head.dense",
        "head_norm": "lm_head.layer_norm",
        "decoder": "lm_head.decoder",
    },
    layers="roberta.encoder.layer",
    head_bias="lm_head.bias",
    head_always_gelu=True,
    positions_follow_padding=True,
    uses_winograd=False,
)
XLM_ROBERTA = replace(ROBERTA, model_class="XLMRobertaForMaskedLM")
CAMEMBERT = replace(ROBERTA, model_class="CamembertForMaskedLM", holds_in_int16=False)
