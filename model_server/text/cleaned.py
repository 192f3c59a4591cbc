"""A text without the layout and the odd spellings that scanners and PDFs give it, and the way back to it as sent."""

import re
import unicodedata
from collections.abc import Container

_JAPANESE = re.compile("[\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
# The symbols in the lookahead lie among the emoji, but Japanese uses them as punctuation.
_EMOJI = re.compile(
    "(?![★☆♪♫♭♯✓☐])[\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff\u200b-\u200d\u2060\ufeff\xad\U000e0020-\U000e007f]"
)
_SELECTORS = re.compile("[\ufe00-\ufe0f\u20e3\U000e0100-\U000e01ef]")
_VOICING_MARKS = dict(zip("\u3099゛ﾞ\u309a゜ﾟ", "\u3099" * 3 + "\u309a" * 3, strict=True))
# PDFs write these radicals for the kanji of the same shape. NFKC maps the Kangxi radicals, and not these.
_RADICALS = str.maketrans("⺠⻁⻄⻑⻘⻝⻤⻨⻩⻫⻭⻯⻲⺟⻆", "民虎西長青食鬼麦黄斉歯竜亀母角")
_HALF_WIDTH = {
    ord(wide): narrow
    for narrow in (chr(kana) + mark for kana in range(ord("ｦ"), ord("ﾞ")) for mark in ("", "ﾞ", "ﾟ"))
    if len(wide := unicodedata.normalize("NFKC", narrow)) == 1
}
_LINE_BREAK, _LINE = re.compile("\r\n|[\n\r\f]"), re.compile("[^\n\r\f]+")
# Layout that parts two texts as a blank line does.
_BLOCK_EDGE = re.compile(
    r"""
    (?<![^\n\r\f]) [ ]* (?: (?=[-*+][ ]) | (\#+[ ][^\n\r\f]*) )  # Markdown's items, and both ends of its headings.
    | (?<=\S) [ ]* \t  # The end of a table's cell.
    | (?<=\S{3}) [ ] (?=[-–—][ ]\S{4})  # A dash between spaces, where the words beside it have none.
    """,
    re.VERBOSE,
)
# A character keeps this many of its marks. Each is normalized with all before it.
_MOST_MARKS = 8
# A line of prose was wrapped if it is at least this much of the longest line.
_FULL_LINE = 0.8
# A space counts as one in Japanese text if there is Japanese within this many characters of it.
_NEAR = 30


class Cleaned:
    def __init__(self, sent: str, kept: Container[str] = ()) -> None:
        """The characters in `kept` stay as they are."""
        self.sent = sent
        letters = _letters(sent, kept)
        joined = "".join(letter[0] for letter, _ in letters)
        self._sources: list[list[int]] = []
        """For each character, where in the text as sent those are that it stands for."""
        self.paragraphs = [0]
        """Where each begins."""
        self.line_breaks: list[int] = []
        """Where the spaces are that stand for these."""
        parts, done, wraps = [], 0, _wraps(sent)
        edges = {place for each in _BLOCK_EDGE.finditer(sent) for place in (each.end(), each.start(1))}
        for index, (letter, places) in enumerate(letters):
            gap = sent[done : places[0]]
            if index and gap and (space := re.search(r"\s+", gap)):
                breaks = [done + each.start() for each in _LINE_BREAK.finditer(gap)]
                if _parts_words(gap, joined[max(0, index - _NEAR) : index], joined[index : index + _NEAR]):
                    self.line_breaks += [len(self._sources)] * bool(breaks)
                    parts.append(" ")
                    self._sources.append([done + place for place in range(*space.span())])
                if (len(breaks) > 1 and breaks[0] not in wraps) or not edges.isdisjoint(range(done, places[0] + 1)):
                    self.paragraphs.append(len(self._sources))
            parts.append(letter)
            self._sources += [places] * len(letter)
            done = places[-1] + 1
        self.text = "".join(parts)

    def is_boundary(self, place: int) -> bool:
        """False within the several characters that stand for one, as `(株)` does for `㈱`."""
        return not 0 < place < len(self.text) or self._sources[place - 1] is not self._sources[place]

    def as_sent(self, start: int, end: int, replacement: str, matches_width: bool) -> tuple[int, int, str]:
        """The same edit of the text as sent. What was left out between its characters stays."""
        forms = _HALF_WIDTH if matches_width and self._is_half_width(start, end) else {}
        if start == end:
            place = self._sources[start - 1][-1] + 1 if start else self._sources[0][0]
            return place, place, replacement.translate(forms)
        first, last = self._sources[start][0], self._sources[end - 1][-1]
        parts = dict(enumerate(self.sent[first : last + 1], first))
        for index in range(start, end):
            places, new = self._sources[index], replacement[index - start :][: 1 if index < end - 1 else None]
            if not self.is_boundary(index):
                parts[places[0]] += new
            elif new != self.text[index] or not self.is_boundary(index + 1):
                parts |= dict.fromkeys(places, "") | {places[0]: new.translate(forms)}
        return first, last + 1, "".join(parts.values())

    def _is_half_width(self, start: int, end: int) -> bool:
        """Whether the katakana in and beside this place were all sent so."""
        near = range(max(0, start - 1), min(len(self.text), end + 1))
        sent = [self.sent[self._sources[each][0]] for each in near if ord(self.text[each]) in _HALF_WIDTH]
        return {unicodedata.east_asian_width(each) for each in sent} == {"H"}


def _letters(sent: str, kept: Container[str]) -> list[tuple[str, list[int]]]:
    """Each character with its marks, in NFKC, and their places. White space, emoji and stray marks are left out."""
    letters: list[tuple[str, list[int]]] = []
    for place, character in enumerate(sent):
        last, places = letters[-1] if letters else ("", [])
        touches = places[-1:] == [place - 1] and len(places) <= _MOST_MARKS
        if character in kept:
            letters.append((character, [place]))
        elif character in _VOICING_MARKS and len(voiced := _normal(last + _VOICING_MARKS[character])) == len(last):
            letters[-1] = voiced, [*places, place]  # Even across a line break.
        elif _SELECTORS.match(character):
            places += [place] if touches else []
        elif unicodedata.combining(character):
            if touches:
                letters[-1] = _normal(last + character), [*places, place]
        elif not character.isspace() and not _EMOJI.match(character):
            letters.append((_normal(character).strip() or character, [place]))
    return letters


def _wraps(sent: str) -> set[int]:
    """The ends of the full lines. Tesseract often writes a blank line after one, in the middle of a sentence."""
    if "。" not in sent:
        return set()
    lines = {line.end(): "".join(_normal(line[0]).split()) for line in _LINE.finditer(sent)}
    # A Latin letter may be printed at half the width, so a line of those must not set the page's.
    width = max(len(line) + len(_JAPANESE.findall(line)) for line in lines.values()) / 2
    return {end for end, line in lines.items() if len(line) >= _FULL_LINE * width}


def _normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_RADICALS)


def _parts_words(gap: str, before: str, after: str) -> bool:
    """Japanese has no spaces, but a scanner wraps it anywhere, and may put a space after each word or character."""
    if not _JAPANESE.search(before + after):
        return True
    in_latin_word = re.search("[A-Za-z,.]{2} [A-Za-z]|[A-Za-z] [A-Za-z]{2}", f"{before[-2:]} {after[:2]}")
    return bool(in_latin_word) and (" " in gap or not _JAPANESE.search(before[-12:] + after[:12]))
