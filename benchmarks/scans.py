"""Makes data for `anaume eval --task correct`: sentences as they were read, beside what was printed.

    python -m benchmarks.scans sentences.txt pairs.jsonl --engine tesseract --fonts FONT...

`tesseract` needs Debian's tesseract-ocr-jpn, and `paddle` needs `pip install rapidocr`. `planted` reads no picture: it
puts one look-alike into each sentence.
"""

import argparse
import io
import json
import random
import subprocess
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from model_server.tasks.correct.look_alikes import LOOK_ALIKES

_DRAWN_PIXELS = 48


def planted(line: str, chooser: random.Random) -> str:
    """Each character that has a look-alike is as likely to be the one."""
    places = [place for place, each in enumerate(line) if each in LOOK_ALIKES]
    if not places:
        return line
    place = chooser.choice(places)
    return line[:place] + chooser.choice(LOOK_ALIKES[line[place]]) + line[place + 1 :]


def printed(line: str, fonts: Sequence[Path], pixels: Sequence[int], chooser: random.Random) -> bytes:
    """A JPEG of the line, slightly turned, blurred and speckled, whose characters are within `pixels` high."""
    font = ImageFont.truetype(chooser.choice(fonts), _DRAWN_PIXELS)
    image = Image.new("L", (int(font.getlength(line)) + _DRAWN_PIXELS, 3 * _DRAWN_PIXELS // 2), 235)
    ImageDraw.Draw(image).text((_DRAWN_PIXELS / 2, image.height / 2), line, chooser.randint(0, 70), font, anchor="lm")
    image = image.rotate(chooser.uniform(-0.1, 0.1), Image.Resampling.BICUBIC, fillcolor=235)
    image, scale = image.filter(ImageFilter.GaussianBlur(chooser.uniform(0.5, 1.5))), chooser.uniform(*pixels)
    image = image.resize((round(image.width * scale / _DRAWN_PIXELS), round(image.height * scale / _DRAWN_PIXELS)))
    noise = np.random.default_rng(chooser.getrandbits(32)).normal(0, 8, (image.height, image.width))
    Image.fromarray(np.clip(np.asarray(image) + noise, 0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def read_by_tesseract(pictures: Iterable[bytes]) -> list[str]:
    """In one process, since starting it takes longer than reading a line."""
    with TemporaryDirectory() as folder:
        paths = []
        for index, picture in enumerate(pictures):
            paths.append(path := Path(folder, f"{index}.jpg"))
            path.write_bytes(picture)
        command, listed = ["tesseract", "-", "-", "-l", "jpn", "--psm", "7"], "".join(f"{each}\n" for each in paths)
        return subprocess.run(command, input=listed, capture_output=True, check=True, text=True).stdout.split("\f")


def read_by_paddle(pictures: Iterable[bytes]) -> list[str]:
    ocr = import_module("rapidocr").RapidOCR()
    return ["".join(ocr(each, use_det=False, use_cls=False).txts or ()) for each in pictures]


def pairs(lines: Sequence[str], engine: str, fonts: Sequence[Path], pixels: Sequence[int]) -> Iterator[tuple[str, str]]:
    chooser = random.Random(0)
    if engine == "planted":
        yield from ((text, line) for line in lines if (text := planted(line, chooser)) != line)
        return
    read = read_by_paddle if engine == "paddle" else read_by_tesseract
    for both in zip(read(printed(line, fonts, pixels, chooser) for line in lines), lines, strict=True):
        # Widths and spaces are a matter of style, and not of reading.
        text, answer = ("".join(unicodedata.normalize("NFKC", each).split()) for each in both)
        if text:
            yield text, answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sentences", type=Path, help="One sentence a line.")
    parser.add_argument("out", type=Path)
    parser.add_argument("--engine", choices=["tesseract", "paddle", "planted"], default="tesseract")
    parser.add_argument("--fonts", type=Path, nargs="+", default=[])
    parser.add_argument("--pixels", type=int, nargs=2, default=[14, 19], help="The least and the greatest size.")
    given = parser.parse_args()
    if given.engine != "planted" and not given.fonts:
        parser.error("name the fonts to print in, with --fonts")
    with given.out.open("w", encoding="utf-8") as out:
        for text, answer in pairs(
            given.sentences.read_text("utf-8").splitlines(), given.engine, given.fonts, given.pixels
        ):
            print(json.dumps({"text": text, "answer": answer}, ensure_ascii=False), file=out)


if __name__ == "__main__":
    main()
