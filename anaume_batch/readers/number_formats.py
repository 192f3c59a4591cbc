"""Writes a workbook's number as Excel shows it. The format codes are those of ECMA-376, section 18.8.31."""

import operator
import re
from datetime import date, datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import groupby

# Formats that a file gives by number alone, and that Excel shows by the reader's locale. Those with no order of their
# own are written year first. From 27 up they are Japanese Excel's.
BY_LOCALE = {
    14: "yyyy-mm-dd",
    22: "yyyy-mm-dd h:mm",
    30: "m/d/yy",
    31: "yyyy年m月d日",
    32: "h時mm分",
    33: "h時mm分ss秒",
}
BY_LOCALE |= dict.fromkeys((27, 36, 50, 57), "[$-411]ge.m.d") | dict.fromkeys((34, 52, 55), "yyyy年m月")
BY_LOCALE |= dict.fromkeys((28, 29, 51, 54, 58), "[$-411]ggge年m月d日") | dict.fromkeys((35, 53, 56), "m月d日")
# The currency formats, without the reader's own symbol.
BY_LOCALE |= {5: "#,##0", 6: "#,##0", 7: "#,##0.00", 8: "#,##0.00", 42: "#,##0", 44: "#,##0.00"}

_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^]]*]|general|am/pm|e[+-]0+|a{3,4}|([ymdhsge])\1*|.', re.IGNORECASE | re.DOTALL
)
_DATE_PART = re.compile(r"\[?([ymdhsge]+|a{3,4})]?", re.IGNORECASE)
_CONDITION = re.compile(r"\[([<>=]+)(-?[\d.]+)]")
_COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}
_ERAS = {date(2019, 5, 1): "R令和", date(1989, 1, 8): "H平成", date(1926, 12, 25): "S昭和", date(1912, 7, 30): "T大正"}
_ERAS[date(1868, 1, 1)] = "M明治"
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)
_DIGITS = ("0", "#", "?")


def shown(number: float, code: str) -> str:
    """`number` counts days from 1900 if it is a date. With a format that is not known here, no digit is lost."""
    tokens = [match[0] for match in _TOKEN.finditer(code)]
    try:
        section, is_signed = _section(tokens, number)
        if _is_date(section):
            return _date(number, section, code).strip()
        text = _number(Decimal(f"{abs(number):.15g}"), section).strip()
        return f"-{text}" if number < 0 and is_signed and re.search("[1-9]", text) else text or _general(number)
    except (ArithmeticError, LookupError, ValueError, StopIteration):
        return _general(number)


def is_date_format(code: str) -> bool:
    return _is_date([match[0] for match in _TOKEN.finditer(code)])


def _is_date(tokens: list[str]) -> bool:
    return any(map(_DATE_PART.fullmatch, tokens))


def _general(number: float | Decimal) -> str:
    """Excel keeps 15 digits. In a narrow column it shows fewer, which would spoil a product code."""
    return str(number) if isinstance(number, int) else f"{Decimal(f'{number:.15g}').normalize():f}"


def _section(tokens: list[str], number: float) -> tuple[list[str], bool]:
    """The part of a format that applies, and whether it leaves the minus sign to us."""
    sections: list[list[str]] = [[]]
    for token in tokens:
        sections += [[]] if token == ";" else []
        sections[-1] += [] if token == ";" else [token]
    sections = [each for each in sections if "@" not in each] or [["General"]]
    if any(map(_CONDITION.fullmatch, tokens)):
        for section in sections:
            test = next(filter(None, map(_CONDITION.fullmatch, section)), None)
            if not test or _COMPARE[test[1]](number, float(test[2])):
                return section, True
    place = 1 if number < 0 else 2 if number == 0 else 0
    return (sections[place], False) if 0 < place < len(sections) else (sections[0], True)


def _literal(token: str) -> str:
    if token[0] == "[":  # A colour, a condition, or a currency with a locale, as in [$€-407].
        return token[2:-1].partition("-")[0] if token[1] == "$" else ""
    return {'"': token[1:-1], "\\": token[1:], "_": "", "*": ""}.get(token[0], token)


def _number(number: Decimal, tokens: list[str]) -> str:
    places = [index for index, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        return "".join(_general(number) if token.lower() == "general" else _literal(token) for token in tokens)
    if "/" in tokens or any(token.lower().startswith(("e+", "e-")) for token in tokens):
        raise ValueError("A fraction, or a power of ten.")
    commas = [index for index, token in enumerate(tokens) if token == "," and index > places[0]]
    thousands = sum(index > places[-1] for index in commas)
    point = tokens.index(".") if "." in tokens else len(tokens)
    whole_places, decimal_places = [at for at in places if at < point], [at for at in places if at > point]
    number = number.scaleb(2 * tokens.count("%") - 3 * thousands)
    rounded = number.quantize(Decimal(1).scaleb(-len(decimal_places)), context=_ROUNDING)
    whole, _, decimals = f"{rounded:f}".partition(".")
    whole = whole.lstrip("0").zfill(sum(tokens[at] == "0" for at in whole_places))
    if len(commas) > thousands:
        whole = re.sub(r"\B(?=(\d{3})+$)", ",", whole)
    texts = ["" if index in commas else _literal(token) for index, token in enumerate(tokens)]
    for at in reversed(whole_places):  # The first place takes all the digits that are left.
        whole, texts[at] = (whole[:-1], whole[-1:]) if at != whole_places[0] else ("", whole)
    decimals = decimals.rstrip("0").ljust(sum(tokens[at] == "0" for at in decimal_places), "0")
    for index, at in enumerate(decimal_places):
        texts[at] = decimals[index : index + 1]
    return "".join(texts[:point]) + whole + "".join(texts[point:])


def _date(days: float, tokens: list[str], code: str) -> str:
    if days < 0:
        raise ValueError("Excel shows no date before 1900.")
    fraction = next((len(list(run)) for token, run in groupby(tokens) if token == "0"), 0)
    elapsed = timedelta(seconds=round(days * 86_400, fraction))
    # Excel counts a 29 February 1900 that never was.
    moment = datetime(1899, 12, 31 if days < 60 else 30) + elapsed
    lowered = [token.lower() for token in tokens]
    parts = [(index, token.strip("[]")[0]) for index, token in enumerate(lowered) if _DATE_PART.fullmatch(token)]
    hour = moment.hour % 12 or 12 if "am/pm" in lowered else moment.hour
    values = {"y": moment.year % 100, "m": moment.month, "d": moment.day, "h": hour, "s": moment.second}
    weekday = "月火水木金土日"[moment.weekday()]
    names = {"yyy": "%Y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A", "am/pm": "%p"}
    names |= {"aaa": weekday, "aaaa": f"{weekday}曜日"}
    texts, decimals = [*map(_literal, tokens)], iter(f"{moment.microsecond:06}")
    for place, (index, letter) in enumerate(parts):
        token, around = lowered[index], [each for _, each in parts[max(0, place - 1) : place + 2]]
        if token[0] == "[":
            texts[index] = f"{elapsed // timedelta(seconds={'h': 3600, 'm': 60, 's': 1}[letter]):0{len(token) - 2}}"
        elif letter in "ge":
            texts[index] = _era(moment.date(), token, "gannen" in code)
        elif token not in names:
            is_minute = letter == "m" and (around[0] == "h" or around[-1] == "s")
            texts[index] = f"{moment.minute if is_minute else values[letter]:0{min(2, len(token))}}"
    for index, token in enumerate(lowered):
        texts[index] = (
            moment.strftime(names[token]) if token in names else next(decimals) if token == "0" else texts[index]
        )
    # Excel replaces this format by the system's long date.
    return moment.date().isoformat() if re.search("F800|sysdate", code) else "".join(texts)


def _era(day: date, token: str, has_first_year_name: bool) -> str:
    start, name = next((start, name) for start, name in _ERAS.items() if day >= start)
    if token[0] == "g":
        return {"g": name[0], "gg": name[1]}.get(token, name[1:])
    year = day.year - start.year + 1
    return "元" if year == 1 and has_first_year_name else f"{year:0{len(token)}}"
