"""A checkpoint's files: what they are called, and how they are downloaded or gathered into one folder."""

import json
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from anaume.errors import DownloadError, TraceError
from anaume.files import FULL_DISK
from tracing.sources.pins import pin, pinned, reference

SENTENCEPIECE_FILES = ["sentencepiece.bpe.model", "spiece.model", "spm.model", "tokenizer.model"]
VOCABULARIES = ["tokenizer.json", "vocab.txt", "vocab.json", *SENTENCEPIECE_FILES]
TOKENIZER_FILES = [*VOCABULARIES, "merges.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"]
# In order of preference; only the first that exists is downloaded.
_WEIGHT_FORMATS = [
    ["model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"],
    ["pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"],
    ["[!.]*.ckpt"],  # Lightning's. In an archive, macOS puts a hidden file of metadata beside each file.
]
WEIGHT_FILES = [name for names in _WEIGHT_FORMATS for name in names]
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ["adapter_model.safetensors", "adapter_model.bin"]
ADAPTER_FILES = [ADAPTER_CONFIG, *ADAPTER_WEIGHTS]
MODULES_FILE, IDF_FILE = "modules.json", "idf.json"
_SPARSE_FILES = [
    MODULES_FILE,
    IDF_FILE,
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "router_config.json",
]
CHECKPOINT_MARKS = ["config.json", ADAPTER_CONFIG, MODULES_FILE]
"""A folder that has one of these is a checkpoint."""
CHECKPOINT_FILES = ["config.json", *TOKENIZER_FILES, *WEIGHT_FILES, *ADAPTER_FILES, *_SPARSE_FILES]
"""Patterns for every file that tracing may read in a checkpoint's folder."""
MODULE_FOLDERS = "*[0-9]_*"
"""As sentence-transformers names them: 1_SpladePooling, or query_0_SparseStaticEmbedding."""
PICKLED = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
SHARD = re.compile(r"-\d+-of-\d+\.")
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
COMMIT = re.compile("[0-9a-f]{40}")


@dataclass(frozen=True)
class Source:
    origin: str
    """The Hub name, the registry's URI, or the folder's or archive's own name."""
    folder: Path
    commit: str | None = None
    on_hub: bool = False
    # What an archive or a registry calls the model, which is what its clients ask for.
    name: str | None = None
    version: str | None = None
    chosen: str | None = None
    """The file of weights that the user named, among several that the folder may hold."""
    base: "Source | None" = None
    """Where the weights are, if not in `folder`: an adapter's base, or the model that MLflow refers to."""
    prefix: str = ""
    """Where `folder` is in its repository."""
    sparse_root: "Source | None" = None
    """If this is a sparse model's network: the folder that says how it makes its vectors."""

    def below(self, name: str) -> "Source":
        if not name:
            return self
        return replace(self, folder=self.folder / name, prefix=f"{self.prefix}{name}/", chosen=None, base=None)

    @property
    def has_adapter(self) -> bool:
        return (self.folder / ADAPTER_CONFIG).is_file()

    @property
    def has_vocabulary(self) -> bool:
        return any((self.folder / name).is_file() for name in VOCABULARIES)

    @property
    def has_weights(self) -> bool:
        """On the Hub, this downloads them."""
        return bool(self.chosen or self._fetch(_WEIGHT_FORMATS))

    def fetch_weights(self) -> list[Path]:
        """The files of weights, with their shards and indexes."""
        if self.base:
            return self.base.fetch_weights()
        if self.chosen:
            return [self.folder / self.chosen]
        if files := self._fetch(_WEIGHT_FORMATS):
            return files
        raise TraceError(
            f"{self.origin} has neither model.safetensors nor pytorch_model.bin, nor a .ckpt file. "
            "If its weights are in another file beside config.json, give that file as the source."
        )

    def fetch_adapter(self) -> list[Path]:
        if files := self._fetch([[name] for name in ADAPTER_WEIGHTS]):
            return files
        raise TraceError(f"{self.origin} has an {ADAPTER_CONFIG}, but neither {' nor '.join(ADAPTER_WEIGHTS)}.")

    def _fetch(self, formats: list[list[str]]) -> list[Path]:
        """Every format that a folder has. The Hub gives one, whichever others some program has put in its cache."""
        files: list[Path] = []
        for patterns in formats:
            if self.on_hub:
                _download(self.origin, self.commit, [self.prefix + each for each in patterns])
            files += sorted(matching(files_in(self.folder), patterns).values())
            if files and self.on_hub:
                break
        return files


class Base(NamedTuple):
    name: str
    """A folder if there is one of this name, and otherwise a model on the Hub."""
    revision: str | None


def adapter_base(folder: Path) -> Base | None:
    """The model that the folder's adapter names, unless the folder has weights of its own or no readable adapter."""
    if matching(files_in(folder), WEIGHT_FILES):
        return None
    try:
        settings = json.loads((folder / ADAPTER_CONFIG).read_bytes())
        name, revision = settings["base_model_name_or_path"], settings.get("revision")
    except (OSError, ValueError, RecursionError, LookupError, TypeError):
        return None
    return Base(name, str(revision) if revision else None) if name and isinstance(name, str) else None


def is_weights_file(name: str) -> bool:
    """Whether a source that is this file stands for the checkpoint in its folder, with these weights."""
    return name.endswith((".safetensors", ".index.json", *PICKLED))


def from_hub(name: str, revision: str | None) -> Source:
    """Everything but the weights, so that an unsuitable model is refused before the long download."""
    revision = pinned(asked := reference(name, revision)) or revision
    files = [*CHECKPOINT_MARKS, *TOKENIZER_FILES, *_SPARSE_FILES]
    folder = _download(name, revision, [*files, *(f"{MODULE_FOLDERS}/{each}" for each in files)])
    pin(asked, commit := folder.name if COMMIT.fullmatch(folder.name) else revision or "main")
    return Source(name, folder, commit, on_hub=True)


def from_folder_or_hub(name: str, revision: str | None = None) -> Source | None:
    if (path := Path(os.path.expanduser(name))).is_dir():  # noqa: PTH111 (pathlib raises for an unknown user)
        return Source(path.resolve().name, path)
    return from_hub(name, revision) if HUB_NAME.fullmatch(name) and not path.exists() else None


def files_in(folder: Path) -> dict[str, Path]:
    return {path.name: path for path in folder.glob("*") if path.is_file()}


def matching(files: Mapping[str, Path], patterns: list[str]) -> dict[str, Path]:
    return {name: path for name, path in files.items() if any(fnmatchcase(name, pattern) for pattern in patterns)}


def gather(files: Mapping[str, Path], scratch: Path) -> Path:
    """A folder of links under the names that `transformers` looks for, so that it sees none of the source's code."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(path.resolve())
    return folder


def _download(name: str, revision: str | None, files: list[str]) -> Path:
    from huggingface_hub import snapshot_download  # An installation that only serves has no such package.

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=files))
    except Exception as error:  # The Hub's client lets its HTTP library's exceptions through.
        if isinstance(error, OSError) and error.errno in FULL_DISK:
            raise TraceError(
                f"No room to download {name}: {error.strerror}. Free some space, or point HF_HOME elsewhere."
            ) from error
        lines = [line for line in str(error.__cause__ or error).splitlines() if line.strip()]
        cause = " ".join(lines[:2]).rstrip(". ") or type(error).__name__
        raise DownloadError(
            f"Could not download {name}{f' at {revision}' if revision else ''} from the Hugging Face Hub: "
            f"{cause}. Check the name and the network, set HF_TOKEN for a private model, or give a local folder."
        ) from error
