"""Saves a job's parts in a folder beside the output, so that it can resume. docs/batch.md has the format."""

import fcntl
import gzip
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from anaume.bundle.manifest import Precision, TracedModel
from anaume.files import DRAFT_PREFIX
from anaume_batch.errors import RESUME_HINT, BatchError, io_errors
from anaume_batch.format_1 import Format1
from anaume_batch.storage import StoragePath
from anaume_batch.writers.results import AnsweredPart, ErrorCount

FORMAT_VERSION = 3
_JOB_FILE = "job.json"
_START_OVER = "pass --force to start over."


class Identity(BaseModel):
    """Two runs that agree on all of this give the same output."""

    input: str
    model: str
    options: dict[str, Any]
    header: str

    def differences(self, other: "Identity") -> str:
        flags = [name for name in self.options | other.options if self.options.get(name) != other.options.get(name)]
        changed = [f"--{name.replace('_', '-')}" for name in flags]
        # Flags decide how records are read and where parts end, so under other flags the same input has another digest.
        changed += ["input"] * (not flags and self.input != other.input) + ["model"] * (self.model != other.model)
        return " and ".join(changed) or "set of columns"


class OutputSummary(ErrorCount):
    sha256: str = ""
    """The digest of the output, before any compression."""


class JobFile(BaseModel):
    format_version: int = FORMAT_VERSION
    id: str
    """Starts each part's name, so that parts saved by a concurrent run with other options are ignored."""
    identity: Identity
    pins: dict[str, str] = {}
    """The bundle's, with which a machine that lacks it can trace the same model."""
    precision: Precision | None = "fp32"
    """The bundle's, which `--precision auto` then keeps. Releases that did not save it had fp32 as their default."""
    receipt: OutputSummary | None = None
    """Set once every part has been joined."""


def model_begun(output: StoragePath) -> TracedModel | None:
    """The model that has answered some or all of this output's records."""
    folder = _folder_of(output)
    # JobFolder reports what is wrong with the folder.
    with suppress(OSError, ValueError), folder.child(_JOB_FILE).reading() as file:
        job = JobFile.model_validate_json(file.read())
        if _has_work(job, folder.files(), output):
            return TracedModel(job.identity.model, job.pins, job.precision)
    return None


def _folder_of(output: StoragePath) -> StoragePath:
    return output.sibling(f".{output.name}.anaume")


def _parts_of(job: JobFile, names: list[str]) -> dict[int, str]:
    return {int(match[1]): name for name in names if (match := re.fullmatch(rf"{job.id}-(\d+)\.part", name))}


def _has_work(job: JobFile, names: list[str], output: StoragePath) -> bool:
    return bool(_parts_of(job, names) or (job.receipt and output.kind() != "missing"))


class JobFolder:
    """Writes every file atomically, so the job can be killed at any moment."""

    def __init__(self, output: StoragePath, force: bool, model: TracedModel, format_1: Format1) -> None:
        self._output, self._force, self._model, self._format_1 = output, force, model, format_1
        self._folder = _folder_of(output)
        self.saved: set[int] = set()
        self.outdated = 0
        """How many parts from an earlier version of anaume must be answered again."""
        self.finished: OutputSummary | None = None
        """Set if an earlier run wrote the whole output."""
        with io_errors(f"write {output}"):
            self._check_kind()
            if self._folder.child(_JOB_FILE).kind() == "missing":  # Fail before the slow scan of the input.
                self._check_may_write()

    @contextmanager
    def opened(self, identity: Identity) -> Iterator[None]:
        with ExitStack() as stack:
            with io_errors(f"use {self._folder}"):
                if self._folder.is_local:
                    self._lock(stack)
                self._resume_or_start(identity)
            yield

    def save(self, part: AnsweredPart) -> None:
        head = {"bad": part.bad, "first_bad": part.first_bad, "sha256": hashlib.sha256(part.content).hexdigest()}
        with io_errors(f"save a part in {self._folder}"), self._part(part.number).writing(self._folder) as file:
            file.write(json.dumps(head).encode() + b"\n" + part.content)

    def finish(self, join: Callable[[Iterator[bytes]], Iterator[bytes]], parts: int) -> ErrorCount:
        """`join` makes the output from the parts' contents."""

        def contents(summary: OutputSummary) -> Iterator[bytes]:
            for number in range(parts):
                if not (part := self._load(number)):
                    (path := self._part(number)).remove()
                    raise BatchError(f"{path} is damaged or gone, and will be made again. {RESUME_HINT}")
                summary.add(part)
                yield part.content

        with io_errors(f"write {self._output}"):
            written = self._write(lambda summary: join(contents(summary)))
            self._clear(keep=set())
        return written

    def _write(self, join: Callable[[OutputSummary], Iterator[bytes]]) -> OutputSummary:
        """`join` yields the output, and counts its bad records in the summary."""
        summary, digest = OutputSummary(), hashlib.sha256()
        with self._output.writing(self._folder) as file:
            with self._zipping(file, "wb") as content:
                for chunk in join(summary):
                    content.write(chunk)
                    digest.update(chunk)
            self._check_may_write()
            summary.sha256 = digest.hexdigest()
            self._write_receipt(summary)
        return summary

    def _write_receipt(self, summary: OutputSummary) -> None:
        """This comes before the output appears, so that after a kill the next run recognizes the output."""
        self._job.receipt = summary
        self._write_job()

    def _resume_or_start(self, identity: Identity) -> None:
        names = self._folder.files() if self._folder.kind() == "directory" else []
        job = self._read_job() if _JOB_FILE in names else None
        saved = _parts_of(job, names) if job else {}
        receipt = job.receipt if job and not self._force else None
        is_finished = bool(receipt and self._output_digest() == receipt.sha256)
        if job and self._is_same(job, identity, is_finished):
            self._job = job
            if is_finished:
                self.finished, saved = receipt, {}
            else:
                self._check_may_write(is_joined=bool(receipt and saved))
                if job.format_version < FORMAT_VERSION:
                    saved = self._upgrade(identity, saved)
        else:
            if job and not self._force and _has_work(job, names, self._output):
                raise self._refusal(job, identity)
            self._check_may_write()
            self._begin(os.urandom(4).hex(), identity)
            saved = {}
        self.saved = set(saved)
        self._clear(keep=set(saved.values()))

    def _is_same(self, job: JobFile, identity: Identity, is_finished: bool) -> bool:
        theirs = job.identity
        if job.format_version > 1:
            return theirs == identity
        if theirs.options != identity.options or theirs.model != self._format_1.checksum:
            return False
        # In doubt, an unfinished job can answer every record again. A finished one would have to replace its output.
        return theirs.input == identity.input or (not is_finished and self._format_1.may_have_read_otherwise())

    def _upgrade(self, identity: Identity, saved: dict[int, str]) -> dict[int, str]:
        """Brings a job of an earlier format to this one, and returns the parts that it keeps."""
        theirs, kept = self._job.identity, saved
        if theirs.options.get("task") == "correct" or theirs.input != identity.input:
            kept = {}  # Before format 3, `correct` looked only for a table's errors, and in the text as it was wrapped.
        elif self._job.format_version == 1:
            sound = self._format_1.sound_parts(saved, self._load, theirs.header == identity.header)
            kept = {number: saved[number] for number in sound}
        self.outdated = len(saved) - len(kept)
        self._clear(keep=set(kept.values()))  # First, so that a kill cannot leave the others under the new job.json.
        self._begin(self._job.id, identity)
        return kept

    def _begin(self, job_id: str, identity: Identity) -> None:
        self._job = JobFile(id=job_id, identity=identity, pins=self._model.pins, precision=self._model.precision)
        self._write_job()

    def _refusal(self, job: JobFile, identity: Identity) -> BatchError:
        if job.format_version == 1 and self._is_same(job, identity, is_finished=False):
            return BatchError(
                f"{self._output} is complete, but cannot be matched to this input: either that has changed, or the "
                "earlier anaume that wrote it read some values otherwise. Keep it, or pass --force to write it again."
            )
        return BatchError(
            f"{self._output} was {'written' if job.receipt else 'started'} with a different "
            f"{job.identity.differences(identity)}. Go back to that, choose another output, or {_START_OVER}"
        )

    def _check_kind(self) -> None:
        if self._output.kind() in ("directory", "other"):
            raise BatchError(f"{self._output} is not a file. Name one, or give '-' for standard output.")

    def _check_may_write(self, is_joined: bool = False) -> None:
        """`is_joined` says that an earlier run was killed while it wrote the output."""
        if not self._force and self._output.kind() != "missing":
            raise self._not_ours(self._output)

    @staticmethod
    def _not_ours(path: StoragePath) -> BatchError:
        return BatchError(f"{path} exists, and is not what this job wrote. Pass --force to replace it.")

    def _read_job(self) -> JobFile | None:
        path = self._folder.child(_JOB_FILE)
        problem = f"{path} is damaged; {_START_OVER}"
        with path.reading() as file, suppress(ValueError, LookupError, TypeError):
            content = json.loads(file.read())
            if (version := content["format_version"]) <= FORMAT_VERSION:
                return JobFile.model_validate(content)
            problem = (
                f"{path} has format version {version}, and this anaume reads up to {FORMAT_VERSION}. "
                f"Upgrade anaume to resume, or {_START_OVER}"
            )
        if not self._force:
            raise BatchError(problem)
        return None

    def _write_job(self) -> None:
        with self._folder.child(_JOB_FILE).writing(self._folder) as file:
            file.write(json.dumps(self._job.model_dump(), indent=2).encode() + b"\n")

    def _part(self, number: int) -> StoragePath:
        return self._folder.child(f"{self._job.id}-{number:08}.part")

    def _load(self, number: int) -> AnsweredPart | None:
        """None if it is damaged or gone."""
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError), self._part(number).reading() as file:
            first, _, content = file.read().partition(b"\n")
            head = json.loads(first)
            if head["sha256"] == hashlib.sha256(content).hexdigest():
                return AnsweredPart(number, content, int(head["bad"]), head["first_bad"])
        return None

    def _clear(self, keep: set[str]) -> None:
        """Removes the other parts, and the drafts that a killed run left. Earlier releases named drafts *.tmp."""
        if self._folder.is_local:
            for draft in Path(self._folder.path).glob(f"{DRAFT_PREFIX}*"):
                shutil.rmtree(draft)
        for name in self._folder.files():
            if re.fullmatch(r"[\w-]+\.(part|tmp)", name) and name not in keep:
                self._folder.child(name).remove()

    def _output_digest(self) -> str | None:
        digest = hashlib.sha256()
        with suppress(FileNotFoundError, gzip.BadGzipFile, EOFError):
            with self._output.reading() as file, self._zipping(file, "rb") as content:
                while chunk := content.read(1 << 20):
                    digest.update(chunk)
            return digest.hexdigest()
        return None

    def _zipping(self, file: Any, mode: str) -> AbstractContextManager[Any]:
        if self._output.name.lower().endswith(".gz"):
            return gzip.GzipFile("", mode, compresslevel=6, fileobj=file, mtime=0)
        return nullcontext(file)

    def _lock(self, held: ExitStack) -> None:
        Path(self._folder.path).mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._folder.path, os.O_RDONLY)
        held.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BatchError(f"Another 'anaume batch' is writing {self._output}. Wait for it to end.") from None
        except OSError:  # NFS cannot lock a folder. Without a lock, as in S3, two runs merely do the same work twice.
            pass
