"""A value as the text of a table's cell."""

import json
import re

from anaume_batch.readers.records import ExactFloat

# Excel spills a longer cell into the next row.
_MAX_CELL_UNITS = 32_767


def as_text(value: object) -> str:
    value = value.digits if isinstance(value, ExactFloat) else value
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return re.sub("[\0\ud800-\udfff]", "\ufffd", text)


def cut_for_excel(text: str) -> str:
    if 2 * len(text) > _MAX_CELL_UNITS and len(units := text.encode("utf-16-le")) > 2 * _MAX_CELL_UNITS:
        return units[: 2 * (_MAX_CELL_UNITS - 1)].decode("utf-16-le", "ignore") + "…"
    return text
