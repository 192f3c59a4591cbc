"""Chooses the codec that turns bytes into text, for HTTP bodies, batch input and calibration files."""

import codecs
import encodings.aliases
import functools
import json

UNDECODABLE = "\udcff"
"""Stands for bytes that cannot be decoded. It is a lone surrogate, so valid text never contains it."""
MARK_UNDECODABLE = "anaume.mark"
"""The name of the error handler that writes UNDECODABLE."""
codecs.register_error(MARK_UNDECODABLE, lambda error: (UNDECODABLE, getattr(error, "end", 0)))

BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
# Text labelled Shift_JIS is in practice CP932, Windows' superset of it, which adds characters such as ① and ㈱.
_ALIASES = {"shift_jis": "cp932", "x_sjis": "cp932", "windows_31j": "cp932"}


@functools.lru_cache(64)
def codec_named(charset: str) -> str:
    """Python's name for a charset. Avoids codecs.lookup(), whose cache of callers' names has no size limit."""
    name = encodings.normalize_encoding(charset.lower())
    name = encodings.aliases.aliases.get(name, name)
    return _ALIASES.get(name, name)


def codec_of(content: bytes, declared: str | None = None) -> str:
    """The byte order mark's codec, or else the declared one, or else UTF-8, -16 or -32 by JSON's rule."""
    return json.detect_encoding(content) if declared is None or content.startswith(BYTE_ORDER_MARKS) else declared
