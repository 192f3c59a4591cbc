"""Merges a PEFT adapter into its base model. peft does the arithmetic, and is imported only if there is an adapter."""

import re
import warnings
from dataclasses import dataclass, fields
from typing import Any

import torch

from anaume.errors import AnaumeError, TraceError
from anaume.extras import needs_extra
from tracing.architectures.base import Architecture
from tracing.sources.config_files import read_settings, text
from tracing.sources.source import ADAPTER_CONFIG, Source
from tracing.sources.weights import Tensors, copies_among, read_tensors, same_tensors, under

# The kinds that only change weights, and for which peft opens no other file.
MERGEABLE = ("LORA", "ADALORA", "IA3", "LOHA", "LOKR", "OFT", "VERA", "LN_TUNING", "TRAINABLE_TOKENS")
# These make peft import a module that the adapter names, add layers, or adapt only some of a text's tokens.
_UNMERGEABLE_SETTINGS = ("megatron_config", "layer_replication", "alora_invocation_tokens", "arrow_config")
# Some ways to start a LoRA change the base's weights. peft repeats the first kind on loading; the second needs data.
_REPEATABLE_STARTS = ("pissa", "olora")
_UNREPEATABLE_STARTS = ("loftq", "corda", "astra", "lora_ga")
# A newer peft writes these for every adapter, and they change nothing.
_IDLE_SETTINGS = ("peft_version", "qalora_group_size")
_PREFIX = "base_model.model."
_WRAPPERS = re.compile(r"\.(token_adapter\.)?(base_layer|original_module)(?=\.)")
_SECOND_COPY = re.compile(r"\.(modules_to_save|token_adapter)\.(?!default\.)")
_LOG_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Adapter:
    origin: str
    config: Any
    tensors: Tensors
    is_beside_weights: bool

    def vocabulary_size(self, architecture: Architecture) -> int | None:
        """If tokens were added for it, peft saved the whole table of embeddings."""
        words = self._by_plain_name().get(f"{architecture.words}.weight")
        return None if words is None else len(words)

    def unwrap(self, base: Tensors) -> Tensors:
        """A base that was saved with the adapter attached, as MLflow saves one, has peft's wrappers in its names."""
        if any(map(_WRAPPERS.search, base)) and _start_of(self.config).startswith(_REPEATABLE_STARTS):
            self.config.init_lora_weights = False  # These weights have been through it already.
        return _plain_names(base)

    def complete(self, base: Tensors, architecture: Architecture, vocabulary_size: int) -> Tensors:
        """The base's tensors with room for what the adapter brings: added tokens, or a head that the base lacks."""
        decoder = architecture.parts["decoder"]
        own = {name: each for name, each in self._by_plain_name().items() if name != f"{decoder}.weight"}
        tensors = own | base
        for name in (f"{architecture.words}.weight", f"{decoder}.weight", f"{decoder}.bias", architecture.head_bias):
            if name in tensors and len(rows := tensors[name]) != vocabulary_size:
                # Not a number, so that a row which the adapter does not fill is noticed.
                tensors[name] = torch.full((vocabulary_size, *rows.shape[1:]), torch.nan)
                tensors[name][: len(rows)] = rows[:vocabulary_size]
        return tensors

    def merge_into(self, model: Any) -> Any:
        """A plain model that answers as peft does with the adapter in place."""
        try:
            with warnings.catch_warnings(), torch.no_grad():
                warnings.simplefilter("ignore")  # They are about tied weights, which are dealt with here.
                adapted = self._attach(model)
                if self.is_beside_weights:
                    self._check_not_merged(adapted)
                ids = torch.linspace(0, model.config.vocab_size - 1, 16).long()[None]
                before = adapted(input_ids=ids, return_dict=True).logits.log_softmax(-1)
                _untie(model)
                merged = adapted.merge_and_unload()
                after = merged(input_ids=ids, return_dict=True).logits.log_softmax(-1)
        except AnaumeError:
            raise
        except Exception as error:
            raise self._misfit(" ".join(str(error).split())[:500].rstrip(".")) from error
        if not (after.isfinite().all() and merged.get_input_embeddings().weight.isfinite().all()):
            raise self._misfit("it lacks the weights of tokens that were added, or has some that are not finite")
        if not torch.allclose(after, before, rtol=0, atol=_LOG_TOLERANCE):
            raise TraceError(f"The adapter of {self.origin} cannot be merged: merging it changes its answers.")
        return merged

    def _attach(self, model: Any) -> Any:
        import peft

        adapted = peft.PeftModel(model, self.config).eval()
        if missing := set(peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)) - set(self.tensors):
            raise self._misfit(f"it lacks {min(missing).removeprefix(_PREFIX)}")
        report: Any = peft.set_peft_model_state_dict(adapted, dict(self.tensors))
        # With resized embeddings, peft saves second copies of what it trained there, and never reads them.
        if unused := [name for name in report.unexpected_keys if not _SECOND_COPY.search(name)]:
            raise self._misfit(f"a masked language model has no place for its {min(unused).removeprefix(_PREFIX)}")
        return adapted.eval()

    def _check_not_merged(self, adapted: Any) -> None:
        """People save a merged model into its adapter's folder. The weights then hold LoRA's change once already."""
        from peft.tuners.lora import Linear

        overlap = size = noise = 0.0
        for layer in (each for each in adapted.modules() if isinstance(each, Linear)):
            weight, change = layer.get_base_layer().get_parameter("weight"), layer.get_delta_weight("default")
            overlap += float((weight * change).sum())
            size += (squares := float(change.square().sum()))
            noise += squares * float(weight.var())
        # Unmerged weights overlap with the change by chance alone, so it must stand well clear of that.
        if size > 6 * noise**0.5 and abs(overlap / size - 1) < 0.4:
            raise TraceError(
                f"The weights for {self.origin} already hold its adapter, and merging would apply it twice. Move "
                f"{ADAPTER_CONFIG} away to trace them as they are, or move them away to use the base that it names."
            )

    def _by_plain_name(self) -> Tensors:
        return _plain_names(under(_PREFIX, self.tensors))

    def _misfit(self, cause: str) -> TraceError:
        return TraceError(f"The adapter of {self.origin} does not fit its base model: {cause}.")


def read_adapter(source: Source) -> Adapter | None:
    if not source.has_adapter:
        return None
    config = _read_config(source)
    first, *others = copies_among(source.fetch_adapter(), source.origin)
    tensors = read_tensors(first, source.origin)
    for other in others:
        if not same_tensors(tensors, read_tensors(other, source.origin)):
            raise TraceError(
                f"{source.origin} has two adapters that differ, {first.name} and {other.name}. "
                "Move away the one that you do not mean."
            )
    return Adapter(source.origin, config, tensors, is_beside_weights=not source.base)


def _read_config(source: Source) -> Any:
    settings = read_settings(source, ADAPTER_CONFIG)
    if (kind := text(settings, "peft_type")) not in MERGEABLE:
        raise TraceError(
            f"{source.origin} has a PEFT adapter of the kind {kind or '(none)'}, which anaume cannot merge into the "
            f"model's weights. It merges {', '.join(MERGEABLE)}."
        )
    for name in filter(settings.get, _UNMERGEABLE_SETTINGS):
        raise TraceError(f"The adapter of {source.origin} has {name}, with which it cannot be merged.")
    if (start := text(settings, "init_lora_weights")) in _UNREPEATABLE_STARTS:
        raise TraceError(
            f"The adapter of {source.origin} has init_lora_weights={start!r}, which changed its base in a way that "
            "cannot be repeated. Merge it where it was trained, and trace the result."
        )
    with needs_extra("trace-torch", f"Merging the adapter of {source.origin}"):
        import peft
    config_class: Any = next((each for name, each in peft.PEFT_TYPE_TO_CONFIG_MAPPING.items() if name == kind), None)
    known = {each.name for each in fields(config_class)} if config_class else set()
    # peft itself would drop a setting that it does not know.
    for name in filter(settings.get, sorted(set(settings) - known - set(_IDLE_SETTINGS))):
        raise TraceError(
            f"The adapter of {source.origin} has {name}={settings[name]!r}, which peft {peft.__version__} does not "
            "know. Upgrade peft, or merge it with the peft that trained it and trace the result."
        )
    # peft has no task type for masked language models, so people give any. Its own wrapper would add a head.
    plain = {name: value for name, value in settings.items() if name in known} | {"task_type": None}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are advice on training.
            return config_class(**plain | {"inference_mode": True})
    except Exception as error:
        raise TraceError(f"{source.origin} has an {ADAPTER_CONFIG} that peft refuses: {error}") from error


def _start_of(config: Any) -> str:
    return str(getattr(config, "init_lora_weights", ""))


def _plain_names(tensors: Tensors) -> Tensors:
    return {_WRAPPERS.sub("", name): tensor for name, tensor in tensors.items()}


def _untie(model: Any) -> None:
    """An adapter on the embeddings leaves the tied decoder as it was, but merging into their one table would not."""
    seen = set()
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            if parameter.data_ptr() in seen:
                setattr(module, name, torch.nn.Parameter(parameter.clone()))
            seen.add(parameter.data_ptr())
