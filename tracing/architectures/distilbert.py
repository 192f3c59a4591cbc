"""DistilBERT computes as BERT does, with other names for its weights."""

from tracing.architectures.bert import BertLike

DISTILBERT = BertLike(
    model_class="DistilBertForMaskedLM",
    words="distilbert.embeddings.word_embeddings",
    parts={
        "embedding_norm": "distilbert.embeddings.LayerNorm",
        "head": "vocab_transform",
        "head_norm": "vocab_layer_norm",
        "decoder": "vocab_projector",
    },
    head_bias="vocab_projector.bias",
    layers="distilbert.transformer.layer",
    layer_parts={
        "query": "attention.q_lin",
        "key": "attention.k_lin",
        "value": "attention.v_lin",
        "attention_out": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "expand": "ffn.lin1",
        "contract": "ffn.lin2",
        "output_norm": "output_layer_norm",
    },
    activation_setting="activation",
    holds_in_int16=True,
    uses_winograd=True,
)
