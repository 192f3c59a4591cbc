"""`manifest.json`: what a bundle holds, and the checks that it is whole. docs/bundles.md has the format."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from anaume.errors import BundleError

FORMAT_VERSION = 2
MANIFEST_FILE = "manifest.json"

Target = Literal["onnx", "native", "torchscript", "inf1", "inf2"]
NEURON_TARGETS = ("inf1", "inf2")
Precision = Literal["fp32", "fp16", "bf16", "int16", "int8"]
AskedPrecision = Literal["auto", "fp32", "fp16", "int16", "int8"]
Shape = tuple[int, int]
Dictionary = Literal["ipadic", "unidic-lite"]


class ModelId(NamedTuple):
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name}:{self.version}"


class StepsSpec(BaseModel):
    """A tokenizer that splits a text into words, and then each word into subwords."""

    words: Literal["mecab", "basic", "spaces", "none"]
    subwords: Literal["wordpiece", "character", "sentencepiece"]
    lowercase: bool
    added_tokens: dict[str, int]
    unknown_id: int


class MecabSpec(StepsSpec):
    words: Literal["mecab"] = "mecab"
    dictionary: Dictionary
    normalize: bool


class TokenizerSpec(BaseModel):
    mask_token: str
    mask_id: int
    start_id: int
    end_id: int | None
    pad_id: int
    special_ids: list[int]
    continuation: str
    mecab: MecabSpec | None
    steps: StepsSpec | None = None
    """For steps without MeCab. With neither, tokenizer.json is the whole tokenizer."""
    byte_ids: list[int] = []

    def enclose(self, ids: Iterable[int]) -> list[int]:
        """A text's ids with the start and end tokens."""
        return [self.start_id, *ids] if self.end_id is None else [self.start_id, *ids, self.end_id]

    @property
    def format_version(self) -> int:
        """The oldest format that can describe it, so that the most releases can serve its bundle."""
        is_new = self.end_id is None or self.steps or self.byte_ids
        return 2 if is_new or (self.mecab and self.mecab.subwords == "sentencepiece") else 1


class SparseSpec(BaseModel):
    """How the greatest logits become a sparse vector. The defaults are those of sentence-transformers."""

    activation: Literal["relu", "log1p_relu"] = "relu"
    prompts: dict[str, str] = {"query": "", "document": ""}
    top_k: int | None = Field(default=None, ge=1)
    token_cost: float = 1
    """How many times as long a token takes as in a fill, where the head runs only at the masks."""
    entries: int = 0
    """The mean size of the probes' vectors."""
    max_error: float = 0
    """How far their values are from those of transformers."""


class Signature(BaseModel):
    inputs: dict[str, str]
    outputs: dict[str, str]


class Verification(BaseModel):
    """The bundle against `transformers`, as measured when it was traced."""

    masks: int
    top1_agreement: float
    top5_overlap: float
    max_score_error: float
    max_log_error: float


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    name: str
    version: str
    source: str
    revision: str | None
    architecture: str
    target: Target
    precision: Precision
    max_tokens: int
    vocabulary_size: int
    shapes: list[Shape]
    tokenizer: TokenizerSpec
    signature: Signature
    libraries: dict[str, str]
    notice: str | None = None
    """What callers must do for this model to answer well."""
    why_not_int16: str | None = None
    """Set if `--precision auto` would have chosen int16 for the CPU, and could not for this model."""
    verification: Verification | None = None
    sparse: SparseSpec | None = None
    """None if it cannot give sparse vectors."""
    pins: dict[str, str] = {}
    """The commit that each Hub name stood for, and the numbered URI that an MLflow URI did."""
    fingerprint: str | None = None
    """Of what it was traced from, so the same on every machine. Bundles from 0.2.0 and earlier have none."""
    files: dict[str, str] = {}
    checksum: str = ""
    """Of the rest of the manifest, and so of every file."""

    @property
    def label(self) -> str:
        return str(ModelId(self.name, self.version))

    @property
    def identity(self) -> str:
        """Bundles that share it give the same answers, but for rounding."""
        return self.fingerprint or self.checksum


class TracedModel(NamedTuple):
    """What it takes to find a bundle again, or to trace its like."""

    identity: str
    pins: dict[str, str]
    precision: Precision | None
    """None for a store."""


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Completes the bundle in `folder`, recording the hash of every file, and of the manifest itself."""
    files = {path.name: sha256_of(path) for path in sorted(folder.iterdir()) if path.name != MANIFEST_FILE}
    content = manifest.model_dump(mode="json") | {"files": files}
    content["checksum"] = _checksum(content)
    (folder / MANIFEST_FILE).write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", "utf-8")


def read_manifest(folder: Path, check_files: bool = True) -> Manifest:
    """The manifest of a bundle in which every file is as it was traced."""
    path = folder / MANIFEST_FILE
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise BundleError(f"{folder} is not a bundle: there is no {path}. Make one with 'anaume trace'.") from None
    except OSError as error:
        raise BundleError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise _damaged(path, f"is not valid JSON ({error})") from None
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise _damaged(path, "has no format_version")
    if version > FORMAT_VERSION:
        raise BundleError(
            f"{path} has format version {version}, and this anaume reads up to {FORMAT_VERSION}. "
            "Upgrade anaume, or trace the model again with this version."
        )
    if content.get("checksum") != _checksum(content):
        raise _damaged(path, "was changed after tracing")
    try:
        manifest = Manifest.model_validate(content)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise BundleError(f"{path} has a '{field}' that this anaume does not know. Upgrade anaume.") from None
    for name, expected in manifest.files.items() if check_files else ():
        try:
            found = sha256_of(folder / name)
        except OSError as error:
            raise _damaged(folder / name, f"cannot be read ({error.strerror})") from None
        if found != expected:
            raise _damaged(folder / name, "is truncated or altered: its SHA-256 is not the manifest's")
    return manifest


def _damaged(path: Path, fault: str) -> BundleError:
    return BundleError(f"{path} {fault}. Copy the bundle again, or trace it again.")


def _checksum(content: dict[str, Any]) -> str:
    covered = {name: value for name, value in content.items() if name != "checksum"}
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
