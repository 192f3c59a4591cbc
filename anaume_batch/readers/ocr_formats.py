"""Recognizes the outputs of OCR engines that are not plain text. `anaume correct` shares it."""

import re

from anaume_batch.errors import BatchError

_START_CHARS = 16_384
_FORMATS = {
    "hOCR": re.compile(r"""\s*<(?s:.*?)\b(class|name)=["']?ocr(x?_[a-z]+|-system|-capabilities)\b"""),
    "ALTO XML": re.compile(r"(?s)\s*(<[?!].*?)?<(\w+:)?alto\b"),
    "PAGE XML": re.compile(r"(?s)\s*(<[?!].*?)?<(\w+:)?PcGts\b"),
    "Tesseract's TSV": re.compile(r"""[\s",]*level\W{1,3}page_num\W{1,3}block_num\W{1,3}par_num\b"""),
}


def check_not_ocr_markup(name: str, text: str) -> None:
    """These hold one word at a time, among coordinates, so the model would never see a sentence."""
    for kind, pattern in _FORMATS.items():
        if pattern.match(text[:_START_CHARS]):
            raise BatchError(
                f"{name} is {kind}, which has separate words and their positions. Use the OCR engine's text output "
                "instead, as from 'tesseract page.png page -l jpn txt'."
            )
