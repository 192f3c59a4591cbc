"""Compares a bundle, run as it will be served, with the `transformers` model."""

import random
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from anaume.bundle.files import TORCHSCRIPT_FILE
from anaume.bundle.manifest import NEURON_TARGETS, Manifest, SparseSpec, Verification
from anaume.bundle.probes import STORED_CANDIDATES, Expected, Probe
from anaume.errors import Disagreement, TraceError
from anaume.settings import EngineSettings
from model_server.backends import check_device, import_backend, load_backend
from model_server.backends.base import Backend, Floats
from model_server.backends.neuron import NeuronBackend
from model_server.model import Model
from model_server.passes import Pass, activated
from model_server.self_check import INT16_LOG_TOLERANCE, LOG_TOLERANCE, measure, probe_pass
from model_server.text.tokenizer import Tokenizer
from tracing.architectures.base import Encoder
from tracing.targets.calibration import Sample
from tracing.targets.neuron import Layers
from tracing.tokenizers.base import ReferenceTokenizer

# For each precision, the most that a score may differ from that of transformers, and the most that its logarithm may.
TOLERANCES = {"fp32": (1e-4, LOG_TOLERANCE), "int16": (0.01, INT16_LOG_TOLERANCE), "fp16": (0.03, 0.25)}
# In real models, the largest error among a thousand other masks was 2 to 8 times that of the probes.
_AUTO_TOLERANCE = 0.002
# The most that a sparse vector's value may differ. With 'auto' the probes get a quarter of that, because
# in multilingual BERT the error of other texts was up to 2.5 times theirs.
VECTOR_TOLERANCES = {"fp32": 1e-4, "int16": 0.02, "fp16": 0.05, "int8": 0.25}
# These are two points under what int8 should reach, to allow for the sampling error of some hundreds of masks.
INT8_TOP1_FLOOR, INT8_TOP5_FLOOR = 0.95, 0.93
# Model-written. They mix scripts, widths and lengths, and the two dictionaries split the first differently.
_TEXTS = (
    "東北大学で自然言語処理を学ぶ。",
    "ﾃﾞｰﾀはＡＩが㍿の倉庫で整理した🙂",
    "The ferry leaves the harbour at six.",
    "雨。",
    "駅前の図書館は、平日なら夜九時まで開いている。",
    "祖母は毎朝、庭の畑で採れた野菜で味噌汁を作る。",
    "Cafe\u0301 owners rarely agree,\nbut they all close on Mondays.",
    "会議は2時間の予定だったが、議論が長引いて終わったのは午後7時を過ぎてからだった。",
    "After the storm had passed, the villagers walked down to the river to see what was left of the bridge.",
    "新しい路線が開通すれば、空港から市の中心部まで乗り換えなしで行けるようになる。",
    "Der Zug nach München fährt heute von Gleis 4.",
    "「また明日」と彼女は言って、改札の向こうへ消えた。",
)
# Longer than ModernBERT's local window and DeBERTa's exact distances, yet short enough to share a batch.
_MIDDLE_LENGTH = 200
_FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
_MOST_ADDED_TOKENS = 500


@dataclass(frozen=True)
class Reference:
    probe: Probe
    log_probabilities: Floats


def check_runnable(target: str, device: str = "cpu") -> None:
    """Fails before the download if the bundle could not be verified here."""
    import_backend(target, f"Tracing for {target}")
    check_device(target, device)


def ask_transformers(model: Any, tokenizer: ReferenceTokenizer, max_tokens: int) -> list[Reference]:
    """The reference's answers for each text, and for longer sequences up to the greatest length."""
    running_text = " ".join(_TEXTS * (1 + max_tokens // 100))
    lengths = [*[_MIDDLE_LENGTH] * (max_tokens > _MIDDLE_LENGTH), max_tokens]
    chooser = random.Random(0)
    references = []
    for text, length in [*((text, max_tokens) for text in _TEXTS), *((running_text, length) for length in lengths)]:
        ids = tokenizer.encode(text, length)
        if len(ids) > 2:
            positions = sorted(chooser.sample(range(1, len(ids) - 1), min(8, 1 + len(ids) // 12)))
            # A mask at a text's edge is the first to show what leaks in from the text beside it.
            positions = sorted({*positions, 1} if text in _TEXTS[::2] else positions)
            whole = text if ids == tokenizer.spec.enclose(tokenizer.split(text)) and text in _TEXTS else None
            references.append(_reference(model, whole, ids, positions, tokenizer.spec.mask_id))
    return references


def _reference(model: Any, text: str | None, ids: list[int], positions: list[int], mask_id: int) -> Reference:
    masked = torch.tensor([ids])
    masked[0, positions] = mask_id
    with torch.inference_mode():
        # The vocabulary layer is a third of the work or more, and is needed at the masks alone.
        hook = model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: (inputs[0][:, positions],))
        rows = model(input_ids=masked, return_dict=True).logits[0].double().log_softmax(-1).float()
        hook.remove()
    if not rows.isfinite().all():
        raise TraceError("In transformers itself, this checkpoint gives scores that are not finite.")
    best = rows.topk(STORED_CANDIDATES)
    masks = [
        Expected(position=position, tokens=tokens, log_probabilities=values)
        for position, tokens, values in zip(positions, best.indices.tolist(), best.values.tolist(), strict=True)
    ]
    return Reference(Probe(text=text, ids=ids, mask_id=mask_id, masks=masks), rows.numpy())


@contextmanager
def serving(folder: Path, manifest: Manifest, encoder: Encoder, settings: EngineSettings) -> Iterator[Model]:
    """The bundle as the model server will run it. With no Inferentia here, plain torch runs the layers to compile."""
    backend: Backend
    if manifest.target in NEURON_TARGETS:
        replicas = {shape: [Layers(encoder, shape[1]).eval()] for shape in manifest.shapes}
        backend = NeuronBackend(torch.jit.load(str(folder / TORCHSCRIPT_FILE)), replicas, settings.threads)
        backend.precision = "fp32"
    else:
        backend, _ = load_backend(folder, manifest, settings)
    with closing(backend):
        yield Model(folder, manifest, backend, settings)


def verify_tokenizer(ours: Tokenizer, theirs: ReferenceTokenizer) -> None:
    """Compares ids with those of `transformers`, then checks directly what it can get wrong itself."""
    added = theirs.added
    around_added = (f"{word}と{word.translate(_FULL_WIDTH)}のa{word}b {word}" for word in added[:_MOST_ADDED_TOKENS])
    for text in (*_TEXTS, *around_added):
        found, expected = _ids(ours, text), theirs.split(text)
        if found != expected:
            raise TraceError(
                f"anaume cannot reproduce this tokenizer: it splits {text!r} into {[*map(ours.spelling, found)]}, "
                f"and transformers into {[*map(ours.spelling, expected)]}. No bundle was written."
            )
    found = _ids(ours, text := f"The ferry {ours.spec.mask_token}")
    if found != [*_ids(ours, "The ferry"), ours.spec.mask_id]:
        raise TraceError(
            f"This tokenizer splits {text!r} into {[*map(ours.spelling, found)]}, where the mask should take the place "
            "of a word and its space. No bundle was written."
        )


def _ids(tokenizer: Tokenizer, text: str) -> list[int]:
    return [piece.id for piece in tokenizer.split(text)]


def verify(model: Model, references: Sequence[Reference], has_fallback: bool) -> Verification:
    """Each probe runs alone, with and without named tokens, and packed with the others for its whole distribution."""
    probes = [reference.probe for reference in references]
    passes = [probe_pass(probe) for probe in probes]
    plain = [model.scores([probe_pass(probe, plain=True)])[0] for probe in probes]
    alone = [model.scores([each])[0] for each in passes]
    figures = measure(list(zip(probes * 3, plain + alone + model.scores(passes), strict=True)))
    figures.masks //= 3
    errors = [figures.max_score_error]
    for reference, best, whole in zip(references, plain, model.log_probabilities(passes), strict=True):
        theirs = np.exp(reference.log_probabilities)
        errors.append(np.abs(np.exp(whole) - theirs).max())
        errors += [np.abs(np.exp(each.best) - row[each.best_ids]).max() for each, row in zip(best, theirs, strict=True)]
    figures.max_score_error = float(np.max(errors))
    in_scores, in_logarithms = TOLERANCES[model.backend.precision]
    in_scores = _AUTO_TOLERANCE if has_fallback else in_scores
    if not (figures.max_score_error <= in_scores and figures.max_log_error <= in_logarithms):
        raise _disagreement(
            model,
            f"scores by {figures.max_score_error:.2g} ({in_scores:g} allowed), "
            f"their logarithms by {figures.max_log_error:.2g} ({in_logarithms:g} allowed)",
        )
    return figures


def verify_vectors(
    model: Model, reference_model: Any, encoder: Encoder, published: SparseSpec | None, has_fallback: bool
) -> SparseSpec | None:
    """The probes run without their masks, packed together. Returns the bundle's spec, with what was measured.

    A model that was not `published` as a sparse one most likely only fills. So it is spared the long probes, and if its
    vectors are too far off, it goes without them and keeps its precision.
    """
    spec, errors, entries = published or SparseSpec(), [], []
    probes = [each for each in model.probes if published or each.text] or model.probes[:1]
    passes = [Pass(np.array(each.ids), (), model.manifest.vocabulary_size, is_pooled=True) for each in probes]
    for probe, (scores,) in zip(probes, model.scores(passes), strict=True):
        with torch.inference_mode():
            logits = reference_model(input_ids=torch.tensor([probe.ids]), return_dict=True).logits[0]
        difference = activated(logits.amax(0).relu().numpy(), spec)
        difference[scores.best_ids] -= activated(scores.best, spec)
        errors.append(np.abs(difference).max())
        entries.append(len(scores.best_ids))
    error = float(np.max(errors))
    allowed = VECTOR_TOLERANCES[model.backend.precision] / (4 if published and has_fallback else 1)
    if published and not error <= allowed:
        raise _disagreement(model, f"sparse vectors by {error:.2g} ({allowed:g} allowed)")
    # For each token, a layer takes about as long as 16 × width² of the head's products.
    head = encoder.weights[encoder.decoder].numel() / (16 * encoder.layers * encoder.width**2)
    measured = {"entries": 1 + int(np.mean(entries)), "max_error": error, "token_cost": round(1 + head, 2)}
    return spec.model_copy(update=measured) if error <= allowed else None


def _disagreement(model: Model, amounts: str) -> Disagreement:
    finding, advice = f"disagrees with transformers: {amounts}", "Use fp32. " * (model.backend.precision != "fp32")
    return Disagreement(f"The traced model {finding}. {advice}No bundle was written.", finding)


def verify_int8(model: Model, reference_model: Any, held_out: Sequence[Sample]) -> Verification:
    """Rounding moves every score a little, so int8 is judged by how often its ranking is the same."""
    mask_id = model.manifest.tokenizer.mask_id
    probes = [_reference(reference_model, None, each.ids.tolist(), each.masks, mask_id).probe for each in held_out]
    figures = measure([(probe, model.scores([probe_pass(probe)])[0]) for probe in probes])
    if not (figures.top1_agreement >= INT8_TOP1_FLOOR and figures.top5_overlap >= INT8_TOP5_FLOOR):
        raise TraceError(
            f"In int8 this model agrees with transformers on {figures.top1_agreement:.1%} of first answers "
            f"({INT8_TOP1_FLOOR:.0%} needed) and {figures.top5_overlap:.1%} of the best five ({INT8_TOP5_FLOOR:.0%} "
            "needed). Give '--calibration' sentences in the model's own language, or use fp32. No bundle was written."
        )
    return figures
