"""BERT's weights and forward pass, on which most other families build."""

from dataclasses import dataclass
from typing import Any

import torch

from tracing.architectures.base import (
    ACTIVATIONS,
    Activation,
    Architecture,
    Attention,
    Encoder,
    LayerOps,
    Outputs,
    T,
    WeightOps,
    unusual,
)


@dataclass(frozen=True)
class BertEncoder(Encoder):
    activation: Activation
    head_activation: Activation
    layer_names: list[str]
    """What each layer's weights are called. Layers that share their weights have the same name."""

    def embeddings(self, ops: WeightOps[T], token_ids: T, position_ids: T) -> T:
        x = ops.norm("embedding_norm", ops.embed(token_ids, position_ids))
        return ops.linear("projection", x) if "projection.weight" in self.weights else x

    def layer(self, ops: LayerOps[T], index: int, x: T, outputs: Outputs[T]) -> T:
        name, selected = self.layer_names[index], outputs.select(x)
        query, key, value = (
            ops.linear(f"{name}.query", selected),
            ops.linear(f"{name}.key", x),
            ops.linear(f"{name}.value", x),
        )
        context = outputs.attention(query, key, value, self.attention(name))
        x = ops.norm(f"{name}.attention_norm", ops.linear(f"{name}.attention_out", context), selected)
        inner = ops.linear(f"{name}.expand", x, self.activation)
        return ops.norm(f"{name}.output_norm", ops.linear(f"{name}.contract", inner), x)

    def attention(self, name: str) -> Attention:
        return Attention()

    def head(self, ops: WeightOps[T], x: T) -> T:
        return ops.decode(ops.norm("head_norm", ops.linear("head", x, self.head_activation)))


@dataclass(frozen=True, kw_only=True)
class BertLike(Architecture):
    layers: str
    layer_parts: dict[str, str]
    projection: str | None = None
    """The layer that widens the embeddings, in those checkpoints that have one."""
    activation_setting: str = "hidden_act"
    head_always_gelu: bool = False
    positions_follow_padding: bool = False
    """RoBERTa numbers positions from its padding id plus one."""

    def unsupported(self, settings: dict[str, Any]) -> list[str]:
        return unusual(settings, {"position_embedding_type": ["absolute"], self.activation_setting: list(ACTIVATIONS)})

    def layer_modules(self, config: Any) -> list[str]:
        return [f"{self.layers}.{index}" for index in range(config.num_hidden_layers)]

    def encoder(self, model: Any) -> BertEncoder:
        config, embeddings = model.config, model.get_submodule(self.words.rpartition(".")[0])
        modules = self.layer_modules(config)
        names = {module: f"layer{index}" for index, module in enumerate(dict.fromkeys(modules))}
        parts = {
            f"{name}.{ours}": f"{module}.{theirs}"
            for module, name in names.items()
            for ours, theirs in self.layer_parts.items()
        }
        if self.projection and self.projection in dict(model.named_modules()):
            parts["projection"] = self.projection
        weights = self.weights(model, parts)
        first = embeddings.padding_idx + 1 if self.positions_follow_padding else 0
        max_tokens = config.max_position_embeddings - first
        added = [] if embeddings.position_embeddings is None else [embeddings.position_embeddings.weight[first:]]
        if getattr(embeddings, "token_type_embeddings", None):  # Every token is of type 0.
            added.append(embeddings.token_type_embeddings.weight[0].expand(max_tokens, -1))
        if added:
            weights["positions"] = torch.stack(added).sum(0).detach()
        activation = ACTIVATIONS[getattr(config, self.activation_setting)]
        return BertEncoder(
            weights,
            layers=len(modules),
            heads=config.num_attention_heads,
            width=config.hidden_size,
            max_tokens=max_tokens,
            epsilon=embeddings.LayerNorm.eps,
            activation=activation,
            head_activation="gelu" if self.head_always_gelu else activation,
            layer_names=[names[module] for module in modules],
        )


BERT = BertLike(
    model_class="BertForMaskedLM",
    words="bert.embeddings.word_embeddings",
    parts={
        "embedding_norm": "bert.embeddings.LayerNorm",
        "head": "cls.predictions.transform.dense",
        "head_norm": "cls.predictions.transform.LayerNorm",
        "decoder": "cls.predictions.decoder",
    },
    head_bias="cls.predictions.bias",
    layers="bert.encoder.layer",
    layer_parts={
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "attention_out": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "expand": "intermediate.dense",
        "contract": "output.dense",
        "output_norm": "output.LayerNorm",
    },
    holds_in_int16=True,
    uses_winograd=True,
)
