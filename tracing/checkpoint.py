"""Loads a checkpoint with the classes built into `transformers`."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from anaume.bundle.manifest import Target
from anaume.errors import TraceError
from tracing.adapter import Adapter, read_adapter
from tracing.architectures import ARCHITECTURES
from tracing.architectures.base import Architecture, Encoder
from tracing.architectures.bert import BertLike
from tracing.sources.config_files import read_settings
from tracing.sources.source import Source
from tracing.sources.weights import Tensors, copies_among, prefixes_of, read_tensors, same_tensors, under

_SUPPORTED = (
    "anaume traces ALBERT, BERT, CamemBERT, DeBERTa-v2 and v3, DistilBERT, ELECTRA, ModernBERT, RoBERTa and XLM-R"
)
# The last version that runs on the torch that Inf1 needs.
_INF1_TRANSFORMERS = 4
_LAYER = r"(layer|layers|albert_layer_groups)\.\d+\."


def load_config(source: Source, target: Target) -> Any:
    settings = read_settings(source, "config.json")
    kind = settings["model_type"] = settings.get("model_type") or _infer_model_type(source, settings)
    if not isinstance(kind, str) or kind not in ARCHITECTURES:
        raise TraceError(f"{source.origin} has the model_type {kind!r}; {_SUPPORTED}.")
    architecture = ARCHITECTURES[kind]
    needs = f"{source.origin} is a {kind} model, which needs transformers {architecture.oldest_transformers}"
    if target == "inf1" and architecture.oldest_transformers > _INF1_TRANSFORMERS:
        raise TraceError(
            f"{needs}, and that does not run on Inf1's torch 1.13. Trace it for Inf2, with '--target inf2'."
        )
    if architecture.oldest_transformers > _transformers_version():
        raise TraceError(f"{needs} or later; this is {transformers.__version__}. Upgrade it.")
    unusual = [name for name in ("is_decoder", "pruned_heads", "quantization_config") if settings.get(name)]
    for name in architecture.unsupported(settings) + unusual:
        raise TraceError(f"{source.origin} has {name}={settings.get(name)!r}; {_SUPPORTED} in their usual form.")
    if (adapter := read_adapter(source)) and (size := adapter.vocabulary_size(architecture)):
        settings["vocab_size"] = size
    # Private and "implementation" settings can name a kernel for transformers to download and run.
    plain = {name: value for name, value in settings.items() if name[:1] != "_" and "implementation" not in name}
    try:
        return getattr(transformers, architecture.model_class).config_class.from_dict(plain)
    except Exception as error:
        raise TraceError(f"{source.origin} has a config.json that transformers refuses: {error}") from error


def _transformers_version() -> int:
    return int(transformers.__version__.partition(".")[0])


def _infer_model_type(source: Source, settings: dict[str, Any]) -> str:
    """Checkpoints from before 2020, and those converted from TensorFlow, do not say."""
    if classes := settings.get("architectures"):
        family = re.sub("(For[A-Z].*|Model)$", "", str(classes[0] if isinstance(classes, list) else classes))
        for kind, architecture in ARCHITECTURES.items():
            if architecture.model_class == f"{family}ForMaskedLM":
                return kind
        raise TraceError(f"{source.origin} has no model_type, and the architectures {classes!r}; {_SUPPORTED}.")
    names = read_tensors(copies_among(source.fetch_weights(), source.origin)[0], source.origin)
    kinds = [kind for kind, each in ARCHITECTURES.items() if prefixes_of(f"{each.words}.weight", names)]
    # XLM-R and CamemBERT name their weights as RoBERTa does, but only RoBERTa's tokenizer has merges.
    if "roberta" in kinds and (source.folder / "merges.txt").is_file():
        return "roberta"
    if len(kinds) == 1:
        return kinds[0]
    raise TraceError(
        f"The config.json of {source.origin} has no model_type, and its weights do not tell. "
        f"""Add a line such as "model_type": "{(kinds or ["bert"])[-1]}". The types are {", ".join(ARCHITECTURES)}."""
    )


def load_model(source: Source, config: Any) -> Any:
    """The `transformers` model in fp32 on the CPU, wherever and however it was saved, with any adapter merged."""
    architecture, adapter = ARCHITECTURES[config.model_type], read_adapter(source)
    holder = source.base or source
    first, *others = copies_among(source.fetch_weights(), holder.origin)
    model = _load_file(first, holder.origin, config, adapter)
    for other in others:
        # Loaded models are compared, because each format names the same weights in its own way.
        try:
            same = same_tensors(_weights_of(model), _weights_of(_load_file(other, holder.origin, config, adapter)))
        except TraceError as error:
            raise _ambiguous(holder, first, other, f"which may differ. {error}") from error
        if not same:
            raise _ambiguous(holder, first, other, "which hold different weights.")
    if adapter:
        model = adapter.merge_into(model)
    _check_finite(source, model)
    _check_head_trained(source, architecture, model)
    return model.eval().requires_grad_(False)


def _weights_of(model: Any) -> Tensors:
    """Without the second copy of the decoder's bias, which is never used, and which not every file has."""
    unused = {ARCHITECTURES[model.config.model_type].head_bias}
    weights = {name: each for name, each in model.state_dict().items() if name not in unused}
    return {**weights, **model.get_output_embeddings().state_dict()}


def _ambiguous(source: Source, first: Path, second: Path, finding: str) -> TraceError:
    return TraceError(
        f"{source.origin} has both {first.name} and {second.name}, {finding} Move away the one that you do not mean, "
        f"or give the other as the source, as in FOLDER/{second.name}."
    )


def _load_file(path: Path, origin: str, config: Any, adapter: Adapter | None) -> Any:
    architecture, label = ARCHITECTURES[config.model_type], f"{path.name} of {origin}"
    tensors = read_tensors(path, origin)
    if adapter:
        tensors = adapter.unwrap(tensors)
    tensors = _one_model(tensors, architecture, label)
    if adapter:
        tensors = adapter.complete(tensors, architecture, config.vocab_size)
    bias_names = [f"{architecture.parts['decoder']}.bias", architecture.head_bias]
    bias = next((tensors[name].float().clone() for name in bias_names if name in tensors), None)
    try:
        model, report = getattr(transformers, architecture.model_class).from_pretrained(
            None,
            config=config,
            state_dict=tensors,
            attn_implementation=architecture.reference_attention,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # Reported below, by name.
            **{"torch_dtype" if _transformers_version() == 4 else "dtype": torch.float32},
        )
    except Exception as error:
        raise TraceError(f"transformers cannot load {label}: {error}") from error
    if not adapter:
        _check_all_used(label, model, report["unexpected_keys"])
    report["missing_keys"] = set(report["missing_keys"]) - set(bias_names)
    _check_loaded(label, model, report)
    if (decoder := model.get_output_embeddings()).bias is not None:
        if bias is None:
            raise _no_head(label, f"it lacks {architecture.head_bias}")
        # Each version of transformers loses this bias in some layout that another one writes, often with no warning.
        decoder.bias = torch.nn.Parameter(bias)
    return model


def _one_model(tensors: Tensors, architecture: Architecture, label: str) -> Tensors:
    """Training may have saved more than the model: a second name for its encoder, a discriminator, or a teacher."""
    prefixes = prefixes_of(f"{architecture.words}.weight", tensors)
    with_head = [each for each in prefixes if under(f"{each}{architecture.parts['head_norm']}.", tensors)]
    # With no prefix, it is the one that save_pretrained was called on, and that transformers would load.
    prefix, *others = [""] if "" in with_head else with_head or prefixes[:1] or [""]
    for other in others:
        if not same_tensors(under(prefix, tensors), under(other, tensors)):
            raise TraceError(
                f"{label} holds more than one model: under {prefix!r} and {other!r}. "
                "Save the one that you mean with save_pretrained."
            )
    return under(prefix, tensors)


def _check_all_used(label: str, model: Any, unused: Iterable[str]) -> None:
    """A pooler or another task's head may be left out, but no adapter, and nothing in the encoder's layers."""
    taking_part = re.compile(rf"^{model.base_model_prefix}\.(encoder\.|transformer\.)?{_LAYER}|\.lora_")
    if left_out := sorted(filter(taking_part.search, unused)):
        raise TraceError(
            f"{label} has weights that the model in config.json has no place for, such as {left_out[0]}. If they are "
            "an adapter's, save it with peft's save_pretrained and trace that folder. Otherwise correct config.json."
        )


def make_encoder(model: Any, positions_from_zero: bool) -> Encoder:
    """With `positions_from_zero`, `model` too is made to number them so, since it is the reference."""
    architecture = ARCHITECTURES[model.config.model_type]
    if positions_from_zero and isinstance(architecture, BertLike):
        architecture, forward = replace(architecture, positions_follow_padding=False), model.forward
        model.forward = lambda input_ids, **options: forward(
            input_ids, position_ids=torch.arange(input_ids.size(1))[None], **options
        )
    return architecture.encoder(model)


def _check_loaded(label: str, model: Any, report: dict[str, Any]) -> None:
    if mismatched := sorted(entry[0] for entry in report["mismatched_keys"]):
        raise TraceError(f"In {label}, {mismatched[0]} is not the size that config.json gives it.")
    missing = sorted(report["missing_keys"])
    body = [name for name in missing if name.startswith(f"{model.base_model_prefix}.")]
    if body:
        raise TraceError(f"{label} lacks {len(body)} of the encoder's weights, such as {body[0]}.")
    if missing:
        raise _no_head(label, f"it lacks {missing[0]}")


def _check_finite(source: Source, model: Any) -> None:
    """The probes read only a few of the embeddings, and rounding would turn such a weight into an arbitrary code."""
    for name, weight in _weights_of(model).items():
        if not torch.stack(weight.aminmax()).isfinite().all():
            raise TraceError(
                f"In {source.origin}, {name} holds NaN or infinity, as after training that diverged. "
                "Trace an earlier checkpoint."
            )


def _check_head_trained(source: Source, architecture: Architecture, model: Any) -> None:
    """A classifier loaded as a masked language model, and saved so, has a head that never learned."""

    def untouched(name: str) -> bool:
        norm = model.get_submodule(name)
        return bool((norm.weight == 1).all() and (norm.bias is None or (norm.bias == 0).all()))

    if untouched(architecture.parts["head_norm"]) and not untouched(architecture.parts["embedding_norm"]):
        raise _no_head(source.origin, "its head still has its initial values")


def _no_head(label: str, evidence: str) -> TraceError:
    return TraceError(
        f"{label} has no trained masked-language-model (MLM) head: {evidence}. "
        "Use the pretrained model, or one fine-tuned for fill-mask."
    )
