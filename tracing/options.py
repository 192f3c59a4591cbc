"""The choices that go into a bundle, and the checks that they make sense together. It does not import torch."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from anaume.bundle.manifest import NEURON_TARGETS, AskedPrecision, Dictionary, Precision, Target
from anaume.errors import TraceError

# The first is the default, unless tracing/plan.py knows a faster one for the CPU.
TARGETS_FOR_PRECISION: dict[Precision, tuple[Target, ...]] = {
    "fp32": ("onnx", "torchscript", "inf1", "inf2"),
    "int16": ("native",),
    "int8": ("onnx", "native"),
    "fp16": ("torchscript",),
}
# Names and versions go into URLs, folder names and NAME:VERSION.
NAME = re.compile(r"\w[\w.-]{0,99}")
_FEWEST_TOKENS = 16
NAME_RULE = "up to 100 letters, digits, '_', '.' and '-'"


@dataclass(frozen=True)
class TraceOptions:
    revision: str | None = None
    target: Target | None = None
    precision: AskedPrecision = "auto"
    dictionary: Dictionary | None = None
    name: str | None = None
    version: str | None = None
    replace: bool = False
    shapes: str | None = None
    calibration: Path | None = None
    tokenizer: str | None = None
    max_tokens: int | None = None
    pins: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The commits to stay on, as an earlier bundle's manifest has them."""


def check_options(options: TraceOptions) -> None:
    for flag, value in (("--name", options.name), ("--version", options.version)):
        if value is not None and not NAME.fullmatch(value):
            raise TraceError(f"'{flag}' takes {NAME_RULE}, not {value!r}.")
    for flag, value, choices in (
        ("--target", options.target, get_args(Target)),
        ("--precision", options.precision, get_args(AskedPrecision)),
        ("--mecab-dictionary", options.dictionary, get_args(Dictionary)),
    ):
        if value is not None and value not in choices:
            raise TraceError(f"'{flag}' takes {', '.join(choices)}; not {value!r}.")
    if options.max_tokens is not None and options.max_tokens < _FEWEST_TOKENS:
        raise TraceError(f"'--max-tokens' must be {_FEWEST_TOKENS} or more, not {options.max_tokens}.")
    if options.shapes is not None and options.target not in NEURON_TARGETS:
        raise TraceError("'--shapes' is for the inf1 and inf2 targets; the others take any shape.")
    if options.target == "native" and options.precision == "fp32":
        raise TraceError("The native target needs '--precision int16' or '--precision int8'.")
    targets = get_args(Target) if options.precision == "auto" else TARGETS_FOR_PRECISION[options.precision]
    if options.target and options.target not in targets:
        allowed = " or ".join(targets)
        raise TraceError(f"'--precision {options.precision}' is for the {allowed} target, not {options.target}.")
    if options.calibration and options.precision != "int8":
        raise TraceError("'--calibration' needs '--precision int8'.")
