"""A checkpoint's files: what they are called, and how they are downloaded or gathered into one folder."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from anaume.errors import DownloadError, TraceError
from anaume.files import FULL_DISK

SENTENCEPIECE_FILES = ["sentencepiece.bpe.model", "spiece.model", "spm.model", "tokenizer.model"]
VOCABULARIES = ["tokenizer.json", "vocab.txt", "vocab.json", *SENTENCEPIECE_FILES]
TOKENIZER_FILES = [*VOCABULARIES, "merges.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"]
# In order of preference; only the first that exists is downloaded.
_WEIGHT_FORMATS = [
    ["model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"],
    ["pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"],
]
WEIGHT_FILES = [name for names in _WEIGHT_FORMATS for name in names]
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

    def fetch_weights(self) -> None:
        for names in _WEIGHT_FORMATS:
            if self.on_hub:
                _download(self.origin, self.commit, names)
            if any((self.folder / name).is_file() for name in names):
                return
        raise TraceError(f"{self.origin} has neither model.safetensors nor pytorch_model.bin.")


def from_hub(name: str, revision: str | None) -> Source:
    """Everything but the weights, so that an unsuitable model is refused before the long download."""
    folder = _download(name, revision, ["config.json", *TOKENIZER_FILES])
    return Source(name, folder, folder.name if COMMIT.fullmatch(folder.name) else revision or "main", on_hub=True)


def files_in(folder: Path) -> dict[str, Path]:
    return {path.name: path for path in folder.glob("*") if path.is_file()}


def matching(files: Mapping[str, Path], patterns: list[str]) -> dict[str, Path]:
    return {name: path for name, path in files.items() if any(fnmatchcase(name, pattern) for pattern in patterns)}


def gather(files: Mapping[str, Path], scratch: Path) -> Path:
    """A folder of links under the names that `transformers` looks for, so that it sees none of the source's code."""
    folder = scratch / "checkpoint"
    folder.mkdir()
    for name, path in files.items():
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
