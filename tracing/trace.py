"""The steps from a checkpoint to a verified bundle."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from anaume.bundle.files import BOUNDARIES_INPUT, GRAPH_INPUTS, GRAPH_OUTPUT, MAXIMA_OUTPUT, QUERY_WEIGHTS_FILE
from anaume.bundle.manifest import NEURON_TARGETS, Manifest, ModelId, Shape, Signature, Target, write_manifest
from anaume.bundle.probes import write_probes
from anaume.errors import Disagreement, TraceError
from anaume.extras import import_neuron_sdk, needs_extra
from anaume.settings import EngineSettings, load_settings
from tracing.architectures import ARCHITECTURES
from tracing.architectures.base import Encoder
from tracing.checkpoint import load_config, load_model, make_encoder
from tracing.destination import check_destination, writing_bundle
from tracing.options import NAME, NAME_RULE, TraceOptions
from tracing.plan import Plan, make_plan
from tracing.sources.fingerprint import content_of, fingerprint_of
from tracing.sources.locate import locate_tokenizer, located
from tracing.sources.pins import staying_on
from tracing.sources.source import Source
from tracing.sources.unpack import SUFFIX
from tracing.targets import calibration, neuron
from tracing.targets.native import NATIVE_SIGNATURE, write_native
from tracing.targets.quantize import Int8Linear, quantize
from tracing.targets.torch_graph import write_torchscript
from tracing.tokenizers.base import ReferenceTokenizer
from tracing.tokenizers.fit import check_fit
from tracing.tokenizers.sparse import SparseModel, read_sparse_model
from tracing.tokenizers.tokenizer import load_tokenizer
from tracing.verify import (
    Reference,
    ask_transformers,
    check_runnable,
    serving,
    verify,
    verify_int8,
    verify_tokenizer,
    verify_vectors,
)

Progress = Callable[[str], None]

_TARGET_LIBRARIES = {
    "onnx": ["onnxruntime"],
    "inf1": ["torch-neuron", "neuron-cc"],
    "inf2": ["torch-neuronx", "neuronx-cc"],
}


@dataclass(frozen=True)
class _Checkpoint:
    """A source that has been read, with the answers that its bundle must give."""

    source: Source
    id: ModelId
    model: Any
    encoder: Encoder
    tokenizer: ReferenceTokenizer
    max_tokens: int
    shapes: list[Shape]
    references: list[Reference]
    pins: dict[str, str]
    content: list[object]
    sparse: SparseModel | None
    """None unless it was published as a sparse model."""


def trace(
    checkpoint: str, out: Path, options: TraceOptions, progress: Progress = lambda step: None, plan: Plan | None = None
) -> Manifest:
    """Write a bundle to `out`, or raise and leave `out` as it was. `progress` hears of each step's start."""
    plan = plan or make_plan(options)
    check_destination(out, options.replace)
    shapes = [] if options.shapes is None else neuron.parse_shapes(options.shapes)
    lines = calibration.read_lines(options.calibration or calibration.BUILT_IN) if plan.precision == "int8" else []
    for each in filter(None, (plan, plan.fallback)):
        _check_installed(each.target)
    # A bundle is verified on ANAUME_DEVICE if it can be. An image for a GPU is often built on a machine without one.
    device = plan.device or (None if plan.target == "torchscript" and torch.cuda.is_available() else "cpu")
    settings = load_settings(EngineSettings, device=device, require_accelerator=False)
    check_runnable(plan.target, settings.device)
    torch.set_num_threads(settings.threads)
    transformers.logging.set_verbosity_error()
    read = _read(checkpoint, options, plan.target, shapes, progress)

    def write(plan: Plan, why_not_int16: str | None = None) -> Manifest:
        with writing_bundle(out, options.replace) as folder:
            manifest = _build(read, plan, folder, lines, settings, progress)
            manifest.why_not_int16 = why_not_int16
            progress("Writing the bundle")
            write_manifest(folder, manifest)
        return manifest

    if not plan.fallback:
        return write(plan)
    if not ARCHITECTURES[family := read.model.config.model_type].holds_in_int16:
        return write(plan.fallback, f"int16 is not known to keep every score of a {family} model within 0.01")
    try:
        return write(plan)
    except Disagreement as error:
        finding = error.finding  # The traceback holds the first bundle's weights, so the second is built after it.
    return write(plan.fallback, f"in int16 the model {finding}")


def _check_installed(target: Target) -> None:
    """Fails before the download if the bundle could not be written or verified here."""
    if target == "onnx":
        with needs_extra("trace", "Tracing for onnx"):
            import_module("onnx")
    if target in NEURON_TARGETS:
        import_neuron_sdk(target)
    check_runnable(target)


def _read(
    checkpoint: str, options: TraceOptions, target: Target, shapes: list[Shape], progress: Progress
) -> _Checkpoint:
    progress(f"Reading {checkpoint}")
    with staying_on(options.pins) as pins, located(checkpoint, options.revision, progress) as source:
        model_id = _label(source, options)
        config = load_config(source, target)
        given = None if options.tokenizer is None else locate_tokenizer(options.tokenizer)
        load = partial(load_tokenizer, source, config=config, dictionary=options.dictionary, progress=progress)
        tokenizer = load(given)
        sparse = read_sparse_model(source.sparse_root, tokenizer, load) if source.sparse_root else None
        progress(f"Loading the weights{', and merging the adapter' if source.has_adapter else ''}")
        model = load_model(source, config)
        content = content_of(source, given)
    if sparse:
        content += [sparse.spec.model_dump(exclude_defaults=True), sparse.query_weights]
    encoder = make_encoder(model, tokenizer.positions_from_zero)
    # A Trainer saves its tokenizer in the folder above its steps, where a model may be too young to pass this test.
    if given and given.folder.resolve() not in (home := source.folder.resolve(), home.parent):
        check_fit(tokenizer.library.get_vocab(), encoder.weights["words"], given.origin)
    limit = min(encoder.max_tokens, (sparse and sparse.max_seq_length) or tokenizer.max_tokens)
    if options.max_tokens and options.max_tokens > limit:
        raise TraceError(f"'--max-tokens' is {options.max_tokens:,}, and {source.origin} reads at most {limit:,}.")
    max_tokens = options.max_tokens or min(limit, ARCHITECTURES[config.model_type].default_tokens or limit)
    if target in NEURON_TARGETS:
        shapes = shapes or neuron.default_shapes(options.max_tokens or min(max_tokens, 512))
        max_tokens = min(options.max_tokens or limit, max(length for _, length in shapes))
    progress("Asking transformers for reference answers")
    references = ask_transformers(model, tokenizer, max_tokens)
    return _Checkpoint(
        source, model_id, model, encoder, tokenizer, max_tokens, shapes, references, pins, content, sparse
    )


def _build(
    read: _Checkpoint, plan: Plan, folder: Path, lines: list[str], settings: EngineSettings, progress: Progress
) -> Manifest:
    """Writes and verifies every file but the manifest. `lines` are the sentences that calibrate int8."""
    encoder, tokenizer, sparse = read.encoder, read.tokenizer, read.sparse
    on_neuron, in_int8 = plan.target in NEURON_TARGETS, plan.precision == "int8"
    progress(f"Building the {plan.target} graph{', and calibrating it' if in_int8 else ''}")
    int8_layers = {}
    if in_int8:
        sentences = calibration.split(lines, tokenizer, read.max_tokens)
        int8_layers = quantize(encoder, sentences.calibration)
    signature = _write_graph(read, plan, folder, int8_layers)
    write_probes(folder, [reference.probe for reference in read.references])
    tokenizer.write(folder)
    if sparse and sparse.query_weights:
        np.save(folder / QUERY_WEIGHTS_FILE, np.array(sparse.query_weights, np.float32))
    needs_format_2 = plan.target == "native" or plan.precision == "fp16"
    manifest = Manifest(
        format_version=max(tokenizer.spec.format_version, 2 if needs_format_2 else 1),
        name=read.id.name,
        version=read.id.version,
        source=read.source.origin,
        revision=read.source.commit,
        architecture=read.model.config.model_type,
        target=plan.target,
        precision="bf16" if on_neuron else plan.precision,
        max_tokens=read.max_tokens,
        vocabulary_size=read.model.config.vocab_size,
        shapes=read.shapes,
        tokenizer=tokenizer.spec,
        signature=signature,
        libraries=_libraries(plan.target, tokenizer),
        notice=tokenizer.notice,
        pins=read.pins,
    )
    manifest.fingerprint = fingerprint_of(manifest, read.content, lines)
    progress("Verifying it against transformers")
    with serving(folder, manifest, encoder, settings) as served:
        verify_tokenizer(served.tokenizer, tokenizer)
        if sparse or not in_int8:
            published = sparse.spec if sparse else None
            manifest.sparse = verify_vectors(served, read.model, encoder, published, bool(plan.fallback))
        if in_int8:
            manifest.verification = verify_int8(served, read.model, sentences.held_out)
        else:
            manifest.verification = verify(served, read.references, bool(plan.fallback) and not sparse)
        served.self_check()
    if on_neuron:
        neuron.compile_layers(import_neuron_sdk(plan.target), plan.target, encoder, read.shapes, folder, progress)
    return manifest


def _write_graph(read: _Checkpoint, plan: Plan, folder: Path, int8_layers: dict[str, Int8Linear]) -> Signature:
    encoder = read.encoder
    if plan.target == "native":
        write_native(encoder, folder, int8_layers, ARCHITECTURES[read.model.config.model_type].uses_winograd)
        return NATIVE_SIGNATURE
    signature = Signature(inputs=GRAPH_INPUTS, outputs={GRAPH_OUTPUT: "float32[masks, vocabulary]"})
    if plan.target == "onnx":
        from tracing.targets.onnx_int8 import write_int8_onnx
        from tracing.targets.onnx_shortlist import write_fp32_onnx

        if pools := bool(read.sparse) or plan.precision != "int8":
            signature.inputs[BOUNDARIES_INPUT] = "int64[texts + 1]"
            signature.outputs[MAXIMA_OUTPUT] = "float32[vocabulary, texts]"
        if plan.precision == "int8":
            write_int8_onnx(encoder, folder, int8_layers, pools)
        else:
            signature.inputs |= write_fp32_onnx(encoder, folder)
    else:
        write_torchscript(encoder, folder, in_fp16=plan.precision == "fp16")
    return signature


def _label(source: Source, options: TraceOptions) -> ModelId:
    stem = SUFFIX.sub("", source.origin.rpartition("/")[2])
    name = options.name or source.name or "-".join(NAME.findall(stem))[:100] or "model"
    model_version = options.version or source.version or "1"
    for kind, value in (("name", name), ("version", model_version)):
        if not NAME.fullmatch(value):  # Clients ask for the model by this, so it is refused and not changed.
            raise TraceError(f"{source.origin} has the {kind} {value!r}. Choose one with '--{kind}': {NAME_RULE}.")
    return ModelId(name, model_version)


def _libraries(target: Target, tokenizer: ReferenceTokenizer) -> dict[str, str]:
    names = ["anaume", "torch", "transformers", "tokenizers", *_TARGET_LIBRARIES.get(target, [])]
    names += ["fugashi", tokenizer.spec.mecab.dictionary] if tokenizer.spec.mecab else []
    names += ["sentencepiece"] if tokenizer.sentencepiece else []
    versions = {}
    for name in names:
        with suppress(PackageNotFoundError):  # A build may go by another name, as onnxruntime-gpu does.
            versions[name] = version(name)
    return versions
