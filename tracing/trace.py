"""The steps from a checkpoint to a verified bundle."""

from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch
import transformers

from anaume.bundle.files import GRAPH_INPUTS, GRAPH_OUTPUT
from anaume.bundle.manifest import NEURON_TARGETS, Manifest, Signature, Target, write_manifest
from anaume.bundle.probes import write_probes
from anaume.errors import TraceError
from anaume.extras import import_neuron_sdk, needs_extra
from anaume.settings import EngineSettings, load_settings
from tracing.architectures import ARCHITECTURES
from tracing.checkpoint import load_config, load_model, make_encoder
from tracing.destination import check_destination, writing_bundle
from tracing.options import NAME, NAME_RULE, TraceOptions, check_options
from tracing.sources.fingerprint import content_of, fingerprint_of
from tracing.sources.locate import locate_tokenizer, located
from tracing.sources.pins import staying_on
from tracing.sources.source import Source
from tracing.sources.unpack import SUFFIX
from tracing.targets import calibration, neuron
from tracing.targets.native import NATIVE_SIGNATURE, write_native
from tracing.targets.quantize import quantize
from tracing.targets.torch_graph import write_torchscript
from tracing.tokenizers.base import ReferenceTokenizer
from tracing.tokenizers.fit import check_fit
from tracing.tokenizers.tokenizer import load_tokenizer
from tracing.verify import ask_transformers, check_runnable, serving, verify, verify_int8, verify_tokenizer

_TARGET_LIBRARIES = {
    "onnx": ["onnxruntime"],
    "inf1": ["torch-neuron", "neuron-cc"],
    "inf2": ["torch-neuronx", "neuronx-cc"],
}


def trace(
    checkpoint: str, out: Path, options: TraceOptions, progress: Callable[[str], None] = lambda step: None
) -> Manifest:
    """Write a bundle to `out`, or raise and leave `out` as it was. `progress` hears of each step's start."""
    check_options(options)
    check_destination(out, options.replace)
    on_neuron, in_int8 = options.target in NEURON_TARGETS, options.precision == "int8"
    shapes = [] if options.shapes is None else neuron.parse_shapes(options.shapes)
    lines = calibration.read_lines(options.calibration or calibration.BUILT_IN) if in_int8 else []
    if options.target == "onnx":
        with needs_extra("trace", "Tracing for onnx"):
            from tracing.targets.onnx_int8 import write_int8_onnx
            from tracing.targets.onnx_shortlist import write_fp32_onnx
    check_runnable(options.target)
    sdk = import_neuron_sdk(options.target) if on_neuron else None
    # A bundle is verified on ANAUME_DEVICE if it can be. An image for a GPU is often built on a machine without one.
    device = None if options.target == "torchscript" and torch.cuda.is_available() else "cpu"
    settings = load_settings(EngineSettings, device=device, require_accelerator=False)
    torch.set_num_threads(settings.threads)
    transformers.logging.set_verbosity_error()

    progress(f"Reading {checkpoint}")
    with staying_on(options.pins) as pins, located(checkpoint, options.revision, progress) as source:
        model_name, model_version = _label(source, options)
        config = load_config(source, options.target)
        given = None if options.tokenizer is None else locate_tokenizer(options.tokenizer)
        tokenizer = load_tokenizer(source, given, config, options.dictionary, progress)
        progress(f"Loading the weights{', and merging the adapter' if source.has_adapter else ''}")
        model = load_model(source, config)
        content = content_of(source, given)
    encoder = make_encoder(model, tokenizer.positions_from_zero)
    # A Trainer saves its tokenizer in the folder above its steps, where a model may be too young to pass this test.
    if given and given.folder.resolve() not in (home := source.folder.resolve(), home.parent):
        check_fit(tokenizer.library.get_vocab(), encoder.weights["words"], given.origin)
    limit = min(encoder.max_tokens, tokenizer.max_tokens)
    if options.max_tokens and options.max_tokens > limit:
        raise TraceError(f"'--max-tokens' is {options.max_tokens:,}, and {source.origin} reads at most {limit:,}.")
    max_tokens = options.max_tokens or min(limit, ARCHITECTURES[config.model_type].default_tokens or limit)
    if on_neuron:
        shapes = shapes or neuron.default_shapes(options.max_tokens or min(max_tokens, 512))
        max_tokens = min(options.max_tokens or limit, max(length for _, length in shapes))
    progress("Asking transformers for reference answers")
    references = ask_transformers(model, tokenizer, max_tokens)

    with writing_bundle(out, options.replace) as folder:
        progress(f"Building the {options.target} graph{', and calibrating it' if in_int8 else ''}")
        signature = Signature(inputs=GRAPH_INPUTS, outputs={GRAPH_OUTPUT: "float32[masks, vocabulary]"})
        int8_layers = {}
        if in_int8:
            sentences = calibration.split(lines, tokenizer, max_tokens)
            int8_layers = quantize(encoder, sentences.calibration)
        if options.target == "native":
            write_native(encoder, folder, int8_layers)
            signature = NATIVE_SIGNATURE
        elif in_int8:
            write_int8_onnx(encoder, folder, int8_layers)
        elif options.target == "onnx":
            signature.inputs |= write_fp32_onnx(encoder, folder)
        else:
            write_torchscript(encoder, folder, in_fp16=options.precision == "fp16")
        write_probes(folder, [reference.probe for reference in references])
        tokenizer.write(folder)
        needs_format_2 = options.target == "native" or options.precision == "fp16"
        manifest = Manifest(
            format_version=max(tokenizer.spec.format_version, 2 if needs_format_2 else 1),
            name=model_name,
            version=model_version,
            source=source.origin,
            revision=source.commit,
            architecture=config.model_type,
            target=options.target,
            precision="bf16" if on_neuron else options.precision,
            max_tokens=max_tokens,
            vocabulary_size=config.vocab_size,
            shapes=shapes,
            tokenizer=tokenizer.spec,
            signature=signature,
            libraries=_libraries(options.target, tokenizer),
            notice=tokenizer.notice,
            pins=pins,
        )
        manifest.fingerprint = fingerprint_of(manifest, content, lines)
        progress("Verifying it against transformers")
        with serving(folder, manifest, encoder, settings) as served:
            verify_tokenizer(served.tokenizer, tokenizer)
            manifest.verification = (
                verify_int8(served, model, sentences.held_out) if in_int8 else verify(served, references)
            )
            served.self_check()
        if on_neuron:
            neuron.compile_layers(sdk, options.target, encoder, shapes, folder, progress)
        progress("Writing the bundle")
        write_manifest(folder, manifest)
    return manifest


def _label(source: Source, options: TraceOptions) -> tuple[str, str]:
    stem = SUFFIX.sub("", source.origin.rpartition("/")[2])
    name = options.name or source.name or "-".join(NAME.findall(stem))[:100] or "model"
    model_version = options.version or source.version or "1"
    for kind, value in (("name", name), ("version", model_version)):
        if not NAME.fullmatch(value):  # Clients ask for the model by this, so it is refused and not changed.
            raise TraceError(f"{source.origin} has the {kind} {value!r}. Choose one with '--{kind}': {NAME_RULE}.")
    return name, model_version


def _libraries(target: Target, tokenizer: ReferenceTokenizer) -> dict[str, str]:
    names = ["anaume", "torch", "transformers", "tokenizers", *_TARGET_LIBRARIES.get(target, [])]
    names += ["fugashi", tokenizer.spec.mecab.dictionary] if tokenizer.spec.mecab else []
    names += ["sentencepiece"] if tokenizer.sentencepiece else []
    versions = {}
    for name in names:
        with suppress(PackageNotFoundError):  # A build may go by another name, as onnxruntime-gpu does.
            versions[name] = version(name)
    return versions
