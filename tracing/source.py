"""Finds a checkpoint's files, in a local folder or on the Hugging Face Hub."""

import re
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download

from anaume.errors import DownloadError, TraceError
from tracing.staging import FULL_DISK

_DESCRIPTION = [
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "sentencepiece.bpe.model",
]
# In order of preference; only the first that exists is downloaded.
_WEIGHTS = [
    ["model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"],
    ["pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"],
]
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_COMMIT = re.compile("[0-9a-f]{40}")


@dataclass(frozen=True)
class Source:
    origin: str
    """The Hub name, or the folder's own name."""
    folder: Path
    commit: str | None = None

    def fetch_weights(self) -> None:
        for names in _WEIGHTS:
            if self.commit:
                _download(self.origin, self.commit, names)
            if any((self.folder / name).is_file() for name in names):
                return
        raise TraceError(f"{self.origin} has neither model.safetensors nor pytorch_model.bin.")


def locate(source: str, revision: str | None) -> Source:
    """Everything but the weights, so that an unsuitable model is refused before the long download."""
    path = Path(source).expanduser()
    if path.is_dir():
        if revision:
            raise TraceError(f"{source} is a local folder, and '--revision' is for Hub models.")
        found = Source(path.resolve().name, path)
    elif path.exists():
        raise TraceError(f"{source} is a file; give the folder that holds config.json and the weights.")
    elif _HUB_NAME.fullmatch(source):
        folder = _download(source, revision, _DESCRIPTION)
        found = Source(source, folder, folder.name if _COMMIT.fullmatch(folder.name) else revision or "main")
    else:
        raise TraceError(f"{source} is neither an existing folder nor a Hub name such as 'owner/model'.")
    if not (found.folder / "config.json").is_file():
        raise TraceError(f"{source} has no config.json, so it is not a Hugging Face checkpoint.")
    return found


def _download(name: str, revision: str | None, files: list[str]) -> Path:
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
