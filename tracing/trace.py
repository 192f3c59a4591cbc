"""The steps from a checkpoint to a verified bundle."""

import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import torch
import transformers

from anaume.errors import TraceError
from anaume.manifest import Dictionary, Manifest, Precision, Signature, Target, TokenizerSpec, write_manifest
from anaume.settings import EngineSettings, load_settings
from model_server.backends import load_backend
from model_server.model import Model
from model_server.probes import write_probes
from tracing.checkpoint import extract_encoder, load_config, load_model
from tracing.onnx_graph import write_onnx
from tracing.source import locate
from tracing.staging import check_destination, staged
from tracing.tokenizer import load_tokenizer, write_tokenizer
from tracing.torch_graph import write_torchscript
from tracing.verify import ask_transformers, verify

_SIGNATURE = Signature(
    inputs={
        "token_ids": "int64[rows, length]",
        "position_ids": "int64[rows, length]",
        "segment_ids": "int64[rows, length]",
        "masked": "int64[masks]",
    },
    outputs={"log_probabilities": "float32[masks, vocabulary]"},
)
# Names and versions go into URLs, folder names and NAME:VERSION.
_NAME = re.compile(r"\w[\w.-]{0,99}")


@dataclass(frozen=True)
class TraceOptions:
    revision: str | None = None
    target: Target = "onnx"
    precision: Precision = "fp32"
    dictionary: Dictionary | None = None
    name: str | None = None
    version: str = "1"
    replace: bool = False


def trace(
    checkpoint: str, out: Path, options: TraceOptions, progress: Callable[[str], None] = lambda step: None
) -> Manifest:
    """Write a bundle to `out`, or raise and leave `out` as it was. `progress` hears of each step's start."""
    for flag, value in (("--name", options.name), ("--version", options.version)):
        if value is not None and not _NAME.fullmatch(value):
            raise TraceError(f"'{flag}' takes up to 100 letters, digits, '_', '.' and '-', not {value!r}.")
    check_destination(out, options.replace)
    settings = load_settings(EngineSettings, device="cpu")
    torch.set_num_threads(settings.threads)
    transformers.logging.set_verbosity_error()

    progress(f"Reading {checkpoint}")
    source = locate(checkpoint, options.revision)
    config = load_config(source)
    tokenizer = load_tokenizer(source, config, options.dictionary)
    progress("Loading the weights")
    source.fetch_weights()
    model = load_model(source, config)
    encoder = extract_encoder(model)
    max_tokens = min(len(encoder.weights["positions"]), int(tokenizer.model_max_length))
    progress("Asking transformers for reference answers")
    references = ask_transformers(model, tokenizer, max_tokens)

    with staged(out, options.replace) as folder:
        progress(f"Building the {options.target} graph")
        (write_onnx if options.target == "onnx" else write_torchscript)(encoder, folder)
        write_probes(folder, [reference.probe for reference in references])
        spec = write_tokenizer(tokenizer, folder)
        manifest = Manifest(
            name=options.name or "-".join(_NAME.findall(source.origin.rpartition("/")[2]))[:100] or "model",
            version=options.version,
            source=source.origin,
            revision=source.commit,
            architecture=config.model_type,
            target=options.target,
            precision=options.precision,
            max_tokens=max_tokens,
            vocabulary_size=config.vocab_size,
            shapes=[],
            tokenizer=spec,
            signature=_SIGNATURE,
            libraries=_libraries(options.target, spec),
        )
        progress("Verifying it against transformers")
        with closing(load_backend(folder, manifest, settings)) as backend:
            served = Model(folder, manifest, backend, settings)
            manifest.verification = verify(served, references)
            served.self_check()
        progress("Writing the bundle")
        write_manifest(folder, manifest)
    return manifest


def _libraries(target: Target, tokenizer: TokenizerSpec) -> dict[str, str]:
    names = ["anaume", "torch", "transformers", "tokenizers"]
    names += ["onnxruntime"] if target == "onnx" else []
    names += ["fugashi", tokenizer.mecab.dictionary] if tokenizer.mecab else []
    return {name: version(name) for name in names}
