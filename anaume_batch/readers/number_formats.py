"""Writes a workbook's number as text that keeps its value.

Its format (ECMA-376, section 18.8.31) decides only whether it is a date, a time, or a code with zeros in front.
"""

import functools
import re
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal

from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils.datetime import from_excel

# From 27 up, these ids are the dates and times of East Asian Excel. Only their kind matters.
_BUILT_IN = BUILTIN_FORMATS | dict.fromkeys([*range(27, 37), *range(50, 59)], "y") | {32: "h", 33: "h"}
# Quoted and escaped characters, padding, and brackets other than those of elapsed time.
_LITERAL = r'"[^"]*"|[\\_*].|\[(?![hms]+])[^]]*]'
_NO_DATE_PART = re.compile(rf"{_LITERAL}|general|e[+-]|am/pm", re.IGNORECASE)
_TOKEN = re.compile(f"{_LITERAL}|.")
_DAY_MILLISECONDS = 86_400_000


@functools.lru_cache(256)
def date_parts(number_format: str | int) -> str:
    """The letters of a format that stand for parts of a date or a time, and the bracket of elapsed time."""
    code = _NO_DATE_PART.sub("", _code(number_format)).lower()
    # A date has places for digits only in its fraction of a second. With others, the letters are a unit, as in 0.0 kg.
    is_number = re.search("[0#?]", re.sub(r"s]?\.0+", "", code))
    return "" if is_number else "".join(re.findall(r"[ymdhsge\[]|aaa", code))


def as_text(number: float, number_format: str | int) -> str:
    """`number` counts days from 1900 if it is a date."""
    if (parts := date_parts(number_format)) and number >= 0:
        with suppress(OverflowError, ValueError):  # It is too large for a date.
            return _date(number, parts)
    digits = str(number) if isinstance(number, int) else f"{Decimal(repr(number or 0)).normalize():f}"
    return _padded(digits, _code(number_format)) if digits.isdecimal() and not parts else digits


def _code(number_format: str | int) -> str:
    return number_format if isinstance(number_format, str) else str(_BUILT_IN.get(number_format, "General"))


def _date(days: float, parts: str) -> str:
    if "[" in parts or days < 1:
        seconds, milliseconds = divmod(round(days * _DAY_MILLISECONDS), 1000)
        clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return f"{clock}.{milliseconds:03}" if milliseconds else clock
    moment: datetime = from_excel(days)
    if moment.time() == time() and not re.search("[hs]", parts):
        return moment.date().isoformat()
    return moment.isoformat(" ", "milliseconds" if moment.microsecond else "seconds")


def _padded(digits: str, code: str) -> str:
    """With a format such as 000 or 000-0000, the zeros in front belong to the value, as in an id or a postal code."""
    for section in code.split(";"):
        if (limit := re.search(r"\[<=(\d{1,20})]", section)) and int(digits) > int(limit[1]):
            continue
        tokens = _TOKEN.findall(section)
        places = [at for at, token in enumerate(tokens) if token in ("0", "#")]
        if "0" not in (tokens[at] for at in places[:-1]) or set(tokens) & set(".,%/?Ee"):
            break
        digits = digits.zfill(len(places) - places.index(tokens.index("0")))
        texts = [{'"': each[1:-1], "\\": each[1:], "[": "", "_": "", "*": ""}.get(each[0], each) for each in tokens]
        for at in reversed(places[1:]):
            digits, texts[at] = digits[:-1], digits[-1:]
        texts[places[0]] = digits  # The first place takes all the digits that are left.
        return "".join(texts).strip()
    return digits
