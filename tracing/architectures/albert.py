"""ALBERT computes as BERT does, with narrow embeddings and with layers that share their weights."""

from typing import Any

from tracing.architectures.bert import BertLike


class _Albert(BertLike):
    def layer_modules(self, config: Any) -> list[str]:
        layers_a_group = config.num_hidden_layers / config.num_hidden_groups
        return [
            f"{self.layers}.{int(index / layers_a_group)}.albert_layers.{inner}"
            for index in range(config.num_hidden_layers)
            for inner in range(config.inner_group_num)
        ]


ALBERT = _Albert(
    model_class="AlbertForMaskedLM",
    words="albert.embeddings.word_embeddings",
    parts={
        "embedding_norm": "albert.embeddings.LayerNorm",
        "head": "predictions.dense",
        "head_norm": "predictions.LayerNorm",
        "decoder": "predictions.decoder",
    },
    head_bias="predictions.bias",
    projection="albert.encoder.embedding_hidden_mapping_in",
    layers="albert.encoder.albert_layer_groups",
    layer_parts={
        "query": "attention.query",
        "key": "attention.key",
        "value": "attention.value",
        "attention_out": "attention.dense",
        "attention_norm": "attention.LayerNorm",
        "expand": "ffn",
        "contract": "ffn_output",
        "output_norm": "full_layer_layer_norm",
    },
    holds_in_int16=True,
)
