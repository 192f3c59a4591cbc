"""Streams the cells of an .xlsx file (ECMA-376), in memory that does not depend on what the file unpacks to.

The libraries cannot do this. openpyxl builds each cell whole, and calamine each sheet, without its number formats.
"""

import posixpath
import re
import sqlite3
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import IO, NamedTuple
from urllib.parse import unquote
from xml.parsers import expat

from openpyxl.formula.translate import Translator
from openpyxl.utils import column_index_from_string, get_column_letter

from anaume_batch.errors import BatchError
from anaume_batch.readers.lines import EXCERPT_CHARS, MAX_RECORD_CHARS

MAX_COLUMNS = 16_384

_CHUNK_BYTES, _MAX_TAG_BYTES, _MAX_DEPTH = 1 << 16, 1 << 20, 64
# For the parts that are held in memory. The styles of a workbook that is at Excel's own limit are far smaller.
_MAX_INDEX_BYTES = 64 << 20
# A character that XML cannot hold is written as _x000D_, and the underscore of text that looks like that as _x005F_.
# Nothing else needs an escape, so any other is the user's text from a program that escapes nothing: photo_x1920_y1080.
_ESCAPE = re.compile("_x((?i:00[01][0-9A-F]|D[89A-F][0-9A-F]{2}|FFF[EF])|005[Ff](?=_x[0-9A-Fa-f]))_")


class StoredCell(NamedTuple):
    place: str
    """Such as B7."""
    kind: str
    """The standard's cell type: n for a number, d for a date, b for a boolean, e for an error, or else text."""
    value: str
    number_format: str | int
    """A format code, or the id of a built-in format."""
    formula: str | None


class StoredRow(NamedTuple):
    number: int
    cells: dict[int, StoredCell]
    """By column, counting from 0. Empty cells are left out."""
    is_cut: bool
    """Whether it is too long for a record, so that it has only its start."""


class _Element(NamedTuple):
    parent: str
    tag: str
    attributes: dict[str, str]
    text: str


class _Damaged(Exception):
    pass


@contextmanager
def open_workbook(file: IO[bytes], name: str) -> Iterator["Workbook"]:
    try:
        # With no name, SQLite makes a temporary database, which moves to a file when it outgrows a small cache.
        with zipfile.ZipFile(file) as archive, closing(sqlite3.connect("", check_same_thread=False)) as texts:
            yield Workbook(archive, texts)
    except (_Damaged, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        raise BatchError(
            f"{name} cannot be read as an .xlsx workbook ({str(error)[:200]}). If it is a ZIP archive, unpack it. "
            "If it is another kind of spreadsheet, save it as .xlsx or CSV."
        ) from None
    except sqlite3.OperationalError as error:
        raise BatchError(f"Cannot keep the texts of {name} in $TMPDIR: {error}.") from None


class Workbook:
    def __init__(self, archive: zipfile.ZipFile, texts: sqlite3.Connection) -> None:
        self._archive, self._texts = archive, texts
        self._members = {each.filename.replace("\\", "/").lstrip("/").lower(): each for each in archive.infolist()}
        main = dict(self._links("").values()).get("officeDocument", "xl/workbook.xml")
        links = self._links(main)
        self._sheets: dict[str, str] = {}
        self.visible: list[str] = []
        self.counts_from_1904 = False
        for _, tag, attributes, _ in self._index(main):
            if tag == "workbookPr":
                self.counts_from_1904 |= attributes.get("date1904") in ("1", "true")
            elif tag == "sheet":
                link = next((value for key, value in attributes.items() if key.endswith(":id")), "")
                kind, part = links.get(link, ("", ""))
                if kind == "worksheet":
                    self._sheets[title := attributes.get("name", "")] = part
                    self.visible += [title] * (attributes.get("state", "visible") == "visible")
        if not self._sheets:
            raise _Damaged("it has no sheets")
        parts = dict(links.values())
        self._formats = self._read_formats(parts.get("styles", "xl/styles.xml"))
        self._store_texts(parts.get("sharedStrings", "xl/sharedStrings.xml"))

    @property
    def titles(self) -> list[str]:
        return list(self._sheets)

    def rows(self, title: str) -> Iterator[StoredRow]:
        cells: dict[int, StoredCell] = {}
        first_formulas: dict[str, Translator] = {}
        number, column, size, value, inline, formula = 0, -1, 0, "", "", None
        for element in self._elements(self._sheets[title]):
            parent, tag, attributes, text = element
            if tag == "v" and parent == "c":
                value = _unescaped(text)
            elif tag == "t":
                inline = _with_run(inline, element)
            elif tag == "f" and parent == "c":
                formula = element
            elif tag == "c" and parent == "row":
                column = _column(attributes.get("r"), column + 1)
                if ((value := inline or value) or formula) and size <= MAX_RECORD_CHARS:
                    place = attributes.get("r") or f"{get_column_letter(column + 1)}{number + 1}"
                    kind = attributes.get("t") or "n"
                    value = self._shared_text(value, place) if kind == "s" and value else value
                    # Only a formula with no saved result is copied, so only such a one is worth working out.
                    written = formula and ("=" if value else _formula(formula, place, first_formulas))
                    if (size := size + len(value or written or "")) > MAX_RECORD_CHARS:
                        value, written = value[:EXCERPT_CHARS], None
                    cells[column] = StoredCell(place, kind, value, self._formats.get(attributes.get("s"), 0), written)
                value, inline, formula = "", "", None
            elif tag == "row" and parent == "sheetData":
                number = _whole(attributes["r"], "a row's number") if attributes.get("r") else number + 1
                yield StoredRow(number, cells, size > MAX_RECORD_CHARS)
                cells, column, size = {}, -1, 0

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """For each of a part's relationships, the last word of its type, and the part that it leads to."""
        folder, name = posixpath.split(part)
        links = {}
        for _, tag, attributes, _ in self._index(posixpath.join(folder, "_rels", f"{name}.rels"), optional=True):
            if tag == "Relationship":
                target = posixpath.join(folder, unquote(attributes.get("Target", "")).replace("\\", "/"))
                kind = attributes.get("Type", "").rpartition("/")[2]
                links[attributes.get("Id", "")] = kind, posixpath.normpath(target).lstrip("/")
        return links

    def _read_formats(self, part: str) -> dict[str | None, str | int]:
        """By a cell's `s` attribute. A cell that has none has the first style."""
        codes, ids = {}, []
        for parent, tag, attributes, _ in self._index(part, optional=True):
            if (parent, tag) in (("numFmts", "numFmt"), ("cellXfs", "xf")):
                number = _whole(attributes.get("numFmtId") or "0", "a format's id")
                if tag == "xf":
                    ids.append(number)
                else:
                    codes[number] = attributes.get("formatCode", "General")
        formats: dict[str | None, str | int] = {str(s): codes.get(each, each) for s, each in enumerate(ids) if each}
        return formats | {None: formats.get("0", 0)}

    def _store_texts(self, part: str) -> None:
        def texts() -> Iterator[str]:
            text = ""
            for element in self._elements(part, optional=True):
                if element.tag == "t":
                    text = _with_run(text, element)
                elif element.tag == "si":
                    yield text
                    text = ""

        self._texts.execute("CREATE TABLE texts (id INTEGER PRIMARY KEY, text TEXT)")
        self._texts.executemany("INSERT INTO texts VALUES (?, ?)", enumerate(texts()))

    def _shared_text(self, number: str, place: str) -> str:
        if not (found := self._texts.execute("SELECT text FROM texts WHERE id = ?", (number,)).fetchone()):
            raise _Damaged(f"the text of {place} is missing")
        return str(found[0])

    def _index(self, part: str, optional: bool = False) -> Iterator[_Element]:
        if (member := self._members.get(part.lower())) and member.file_size > _MAX_INDEX_BYTES:
            raise _Damaged(f"{part} has over {_MAX_INDEX_BYTES:,} bytes")
        return self._elements(part, optional)

    def _elements(self, part: str, optional: bool = False) -> Iterator[_Element]:
        if not (member := self._members.get(part.lower())):
            if optional:
                return
            raise _Damaged(f"it has no {part}")
        if member.flag_bits & 1:
            raise _Damaged("it has a password")
        try:
            with self._archive.open(member) as stream:
                yield from _parse(stream)
        except (expat.ExpatError, LookupError, ValueError) as error:  # The last two are for an unknown encoding.
            raise _Damaged(f"{part} is not valid XML: {error}") from None


def _parse(stream: IO[bytes]) -> Iterator[_Element]:
    """Yields each element when it ends. Namespaces are ignored, as they are all that Strict Open XML changes here."""
    ended: list[_Element] = []
    opened: list[tuple[str, dict[str, str]]] = [("", {})]
    pieces: list[str] = []
    size = 0

    def start(name: str, attributes: dict[str, str]) -> None:
        nonlocal size
        opened.append((name.rpartition(":")[2], attributes))
        pieces.clear()
        size = 0

    def end(_: str) -> None:
        tag, attributes = opened.pop()
        ended.append(_Element(opened[-1][0], tag, attributes, "".join(pieces)))
        pieces.clear()

    def data(text: str) -> None:
        nonlocal size
        if size <= MAX_RECORD_CHARS + _CHUNK_BYTES:  # With a margin for the escapes that lie across two pieces.
            pieces.append(text)
            size += len(_unescaped(text))

    def refuse_entities(*_: object) -> None:
        raise ValueError("it declares entities")

    parser = expat.ParserCreate()
    parser.buffer_text, parser.buffer_size = True, _CHUNK_BYTES
    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, data
    parser.EntityDeclHandler = refuse_entities
    while chunk := stream.read(_CHUNK_BYTES):
        parser.Parse(chunk)
        if stream.tell() - parser.CurrentByteIndex > _MAX_TAG_BYTES or len(opened) > _MAX_DEPTH:
            raise ValueError("a tag is too long, or nested too deep")
        yield from ended
        ended.clear()
    parser.Parse(b"", True)
    yield from ended


def _with_run(text: str, run: _Element) -> str:
    """A text with several fonts comes in runs. Those in `rPh` are its furigana, and no part of it."""
    is_text = run.parent in ("is", "si", "r") and len(text) <= MAX_RECORD_CHARS
    return text + _unescaped(run.text) if is_text else text


def _unescaped(text: str) -> str:
    if "_x" not in text:
        return text
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # An emoji can be two escapes.


def _formula(element: _Element, place: str, first_formulas: dict[str, Translator]) -> str:
    """A formula that was filled down is stored only in its first cell."""
    text, group = f"={element.text}", element.attributes.get("si")
    with suppress(Exception):  # openpyxl raises errors of many kinds for a formula that it cannot parse.
        if group and element.text:
            first_formulas[group] = Translator(text, place)
        elif group in first_formulas:
            return str(first_formulas[group].translate_formula(place))
    return text


def _column(place: str | None, following: int) -> int:
    with suppress(ValueError):
        column: int = column_index_from_string(place.rstrip("0123456789")) - 1 if place else following
        if column < MAX_COLUMNS:
            return column
    raise _Damaged(f"a cell is at {place!r}" if place else f"a row has over {MAX_COLUMNS:,} cells")


def _whole(text: str, what: str) -> int:
    if not (found := re.fullmatch(r"\s*([0-9]{1,10})(\.0*)?\s*", text)):
        raise _Damaged(f"{what} is {text!r}")
    return int(found[1])
