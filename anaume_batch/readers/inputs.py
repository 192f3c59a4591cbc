"""Finds the files that the INPUT argument names, and reads their records."""

import json
import os
import shutil
import sys
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from anaume.encoding import codec_of
from anaume.extras import needs_extra
from anaume_batch.errors import BatchError, io_errors
from anaume_batch.options import Options
from anaume_batch.readers.documents import read_document
from anaume_batch.readers.layout import (
    Layout,
    check_has_text,
    find_layout,
    find_member_layout,
    is_manifest,
    may_be_page,
    seems_wrapped,
)
from anaume_batch.readers.lines import Line, find_encoding, open_unzipped, read_chunks, read_lines
from anaume_batch.readers.pages import read_page
from anaume_batch.readers.records import Record, read_line_records
from anaume_batch.readers.tables import HEAD_LINES, Header, read_table
from anaume_batch.storage import StoragePath, parse_path

if TYPE_CHECKING:
    from anaume_batch.readers.parquet import ParquetTable
    from anaume_batch.readers.workbooks import Sheet

# Prefixes of the files that desktops, Excel, Spark and this command leave in a folder, which are not input.
_CLUTTER = (".", "~$", "_SUCCESS", "_temporary", "_committed_", "_started_", "__MACOSX", "Thumbs.db", "desktop.ini")
_BACKUPS = ("~", ".bak")
_PARQUET_SUMMARIES = ("_metadata", "_common_metadata")
_WRAPPED = (
    "Each line is a record, but some sentences seem to go on in the next line. To read each file whole, give a .txt "
    "file or a folder as the output, or pass --format page."
)


@dataclass(frozen=True)
class InputFile:
    path: StoragePath
    name: str
    """What messages call the file."""
    member: str | None
    """Its name in a folder or a manifest."""
    encoding: str
    layout: "Layout | Sheet | ParquetTable"
    note: str | None
    """A notice for the user, if some of the input is left out or may be misread."""


def find_input_files(argument: str, options: Options, output: StoragePath | None, scratch: Path) -> list[InputFile]:
    path = StoragePath("/dev/stdin") if argument == "-" else parse_path(argument)
    name = "Standard input" if argument == "-" else argument
    with io_errors(f"read {name}"):
        _check_output_is_outside(path, output)
        kind = "other" if argument == "-" else path.kind()
        if kind == "missing":
            raise BatchError(f"There is no file or folder {argument}.")
        if kind == "other":
            path = _spool(None if argument == "-" else path, scratch)
        members = _in_folder(path) if kind == "directory" else _in_manifest(path, name)
        if members is None:
            return [_inspect(path, name, None, options)]
        if not members:
            raise BatchError(f"{name} has no files in it.")
        for _, file in members:
            _check_output_is_outside(file, output)
    if options.format == "page":
        return _pages_among(members, name, options)
    files = [_inspect(file, str(file), member, options) for member, file in members]
    if any(map(_has_unnamed_index, files)):
        # These are pieces of one DataFrame, so the piece whose index starts at 0 needs that column too.
        files = [_inspect(file, str(file), member, options, with_default_index=True) for member, file in members]
    return files


def read_records(files: Sequence[InputFile], options: Options) -> Generator[Record, None, None]:
    for file in files:
        with io_errors(f"read {file.name}"), open_unzipped(file.path) as content:
            if file.layout == "json":
                chunks = read_chunks(content, file.encoding)
                records = read_document(chunks, file.name, file.encoding, options)
            elif file.layout == "page":
                records = iter([read_page(content, file.name, file.encoding, options)])
            elif isinstance(file.layout, Header):
                records = read_table(read_lines(content, file.encoding), file.layout)
            elif not isinstance(file.layout, str):
                records = file.layout.records(content, file.name)
            else:
                lines = read_lines(content, file.encoding)
                records = read_line_records(lines, file.layout == "jsonl", options)
            yield from records if file.member is None else (r._replace(file=file.member) for r in records)


def _pages_among(members: list[tuple[str, StoragePath]], name: str, options: Options) -> list[InputFile]:
    """Pages often lie beside their images."""
    pages = [_inspect(file, str(file), member, options) for member, file in members if member.lower().endswith(".txt")]
    if not pages:
        raise BatchError(f"{name} has no .txt files. If it is from an OCR engine, use the engine's text output.")
    if others := len(members) - len(pages):
        pages[0] = replace(pages[0], note=f"{name}: only .txt files are pages, which leaves out {others:,}.")
    return pages


def _check_output_is_outside(path: StoragePath, output: StoragePath | None) -> None:
    if output and path.contains(output):
        relation = "inside the input folder" if path.kind() == "directory" else "the input"
        raise BatchError(f"The output, {output}, is {relation}. Write it somewhere else.")


def _spool(pipe: StoragePath | None, scratch: Path) -> StoragePath:
    """Copies a pipe, or else standard input, to a file, because the input is read more than once."""
    copy = scratch / "input"
    with Path(pipe.path).open("rb") if pipe else sys.stdin.buffer as stream, copy.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return StoragePath(str(copy))


def _in_folder(folder: StoragePath) -> list[tuple[str, StoragePath]]:
    names = [name for name in folder.files() if not any(level.startswith(_CLUTTER) for level in name.split("/"))]
    if any(name.startswith("_delta_log/") for name in names):
        raise BatchError(f"{folder} is a Delta table, whose files hold deleted rows too. Export it as plain Parquet.")
    members: dict[str, tuple[str, StoragePath]] = {}
    for name in sorted(name for name in names if not name.endswith(_BACKUPS) and name not in _PARQUET_SUMMARIES):
        file = folder.child(name)
        # Keep one name for each file, or a link such as "latest" would have its records answered twice.
        members.setdefault(os.path.realpath(file.path) if file.is_local else name, (name, file))
    return list(members.values())


def _in_manifest(path: StoragePath, name: str) -> list[tuple[str, StoragePath]] | None:
    """SageMaker's ManifestFile: [{"prefix": "s3://bucket/folder/"}, "a.jsonl", "b.jsonl"]. None for any other file."""
    with open_unzipped(path) as content:
        if not is_manifest(_head(read_lines(content, codec_of(content.read(4))))):
            return None
    with open_unzipped(path) as content:
        try:
            first, *members = json.loads(content.read())
        except (ValueError, RecursionError) as error:
            raise BatchError(f"{name} starts like a SageMaker manifest, but is not valid JSON: {error}.") from None
    if not all(isinstance(member, str) for member in members):
        raise BatchError(f"{name} starts like a SageMaker manifest, but lists something that is not a file's name.")
    return [(member, parse_path(first["prefix"] + member)) for member in members]


def _has_unnamed_index(file: InputFile) -> bool:
    return getattr(file.layout, "has_unnamed_index", False)  # Parquet's reader may not be installed.


def _inspect(
    path: StoragePath, name: str, member: str | None, options: Options, with_default_index: bool = False
) -> InputFile:
    with io_errors(f"read {name}"):
        if path.is_local and path.kind() == "other":
            raise BatchError(f"{name} is a pipe or a device. A folder or a manifest can hold only files.")
        with open_unzipped(path) as content:
            start = content.read(4)
            content.seek(0)
            if options.format == "page" and start in (b"PK\x03\x04", b"PAR1"):
                raise _not_a_page(name)
            if start == b"PK\x03\x04":
                with needs_extra("xlsx", f"Reading {name}"):
                    from anaume_batch.readers.workbooks import find_sheet
                return InputFile(path, name, member, "", *find_sheet(content, name, options))
            if options.sheet is not None and member is None:
                raise BatchError(f"--sheet is for an .xlsx workbook, and {name} is not one.")
            if start == b"PAR1":
                with needs_extra("parquet", f"Reading {name}"):
                    from anaume_batch.readers.parquet import find_table
                table = find_table(content, name, member, options, with_default_index)
                return InputFile(path, name, member, "", table, None)
            encoding = find_encoding(content, name, options.encoding, member is not None)
            head = _head(read_lines(content, encoding))
    layout = (find_layout if member is None else find_member_layout)(name, head, options)
    note = None
    if layout == "page" and not may_be_page(name):
        raise _not_a_page(name)
    if layout == "text" and options.task == "correct" and not options.format and seems_wrapped(head):
        note = _WRAPPED
    if isinstance(layout, Header) and layout.line > head[0].number:
        note = f"{name}: the header is on line {layout.line}; what is above it is left out."
    file = InputFile(path, name, member, encoding, layout, note)
    if layout in ("jsonl", "json"):
        with closing(read_records([file], options)) as records:
            check_has_text(name, islice(records, HEAD_LINES), options.text_column)
    return file


def _not_a_page(name: str) -> BatchError:
    return BatchError(f"{name} is not a page of plain text. For its records, write .jsonl, .csv, .xlsx or .parquet.")


def _head(lines: Iterable[Line]) -> list[Line]:
    return list(islice((line for line in lines if line.text.strip()), HEAD_LINES))
