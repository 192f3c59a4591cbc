"""The output of a job that writes a folder of pages."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from anaume.bundle.manifest import TracedModel
from anaume.files import DRAFT_PREFIX
from anaume_batch.errors import BatchError
from anaume_batch.format_1 import Format1
from anaume_batch.readers.inputs import InputFile
from anaume_batch.resume import JobFolder, OutputSummary
from anaume_batch.storage import StoragePath, parse_path


def page_paths(input_: str, files: Sequence[InputFile], output: StoragePath) -> list[StoragePath]:
    """Where each of the files of the input goes."""

    def real(path: StoragePath) -> str:
        return os.path.realpath(path.path) if path.is_local else path.path

    if input_ == "-" or (source := parse_path(input_)).kind() == "other":
        raise BatchError("A page from a pipe has no name. Give a .txt file as the output.")
    inputs, paths = {real(file.path) for file in files}, []
    for file in files:
        name = PurePosixPath(file.member or file.path.name.removesuffix(".gz"))
        if name.is_absolute() or ".." in name.parts:
            raise BatchError(f"The page {str(name)!r} would be written outside {output}. Rename it.")
        paths.append(path := output.child(str(name)))
        if real(path) in inputs or source.contains(path):
            raise BatchError(f"The page {path} would be written over or inside the input. Write it somewhere else.")
    return paths


class PageFolder(JobFolder):
    """The folder may hold other files, or be a mounted volume, so the pages are put into it one at a time."""

    def __init__(
        self, output: StoragePath, pages: list[StoragePath], force: bool, model: TracedModel, format_1: Format1
    ) -> None:
        self._pages = pages
        super().__init__(output, force, model, format_1)

    def _check_kind(self) -> None:
        if self._output.kind() in ("file", "other"):
            raise BatchError(f"{self._output} is not a folder. Name one for the pages.")
        if "/" not in self._output.path.removeprefix("s3://").rstrip("/"):
            raise BatchError(f"A job keeps its progress beside its output, so name a folder within {self._output}.")

    def _check_may_write(self, is_joined: bool = False) -> None:
        """After a kill, some of the pages may be this job's own. `_write` tells them by their content."""
        if not self._force and not is_joined and self._output.kind() != "missing":
            for page in self._pages:
                if page.kind() != "missing":  # The receipt is for all the pages, so it cannot tell which has changed.
                    raise BatchError(
                        f"{self._output} already has pages such as {page.name}. Either this job did not write them, or "
                        "one was edited or deleted since. Choose another output, or pass --force to replace them all."
                    )

    def _write(self, join: Callable[[OutputSummary], Iterator[bytes]]) -> OutputSummary:
        summary = OutputSummary()
        summary.sha256 = _digest(map(self._checked, self._pages, join(summary)))
        self._write_receipt(summary)
        drafts = self._output.child(f"{DRAFT_PREFIX}pages")
        for page, content in zip(self._pages, join(OutputSummary()), strict=True):
            if page.is_local:
                for folder in (Path(page.path).parent, Path(drafts.path)):
                    folder.mkdir(parents=True, exist_ok=True)
            with page.writing(drafts) as file:
                file.write(content)
        return summary

    def _clear(self, keep: set[str]) -> None:
        if self._output.is_local:
            shutil.rmtree(self._output.child(f"{DRAFT_PREFIX}pages").path, ignore_errors=True)
        super()._clear(keep)

    def _checked(self, page: StoragePath, content: bytes) -> bytes:
        if not self._force and _read(page) not in (None, content):
            raise self._not_ours(page)
        return content

    def _output_digest(self) -> str | None:
        return _digest(map(_read, self._pages))


def _read(page: StoragePath) -> bytes | None:
    with suppress(FileNotFoundError), page.reading() as file:
        return file.read()
    return None


def _digest(contents: Iterable[bytes | None]) -> str:
    digest = hashlib.sha256()
    for content in contents:
        digest.update(b"missing" if content is None else hashlib.sha256(content).digest())
    return digest.hexdigest()
