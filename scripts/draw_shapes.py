"""Writes the shapes by which `correct` tells which characters look alike.

    python -m scripts.draw_shapes

It draws each character in Noto Sans and Noto Serif CJK JP (SIL Open Font License 1.1; Debian's fonts-noto-cjk).
"""

import argparse
import unicodedata
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from model_server.tasks.correct.shapes import SHAPES_FILE

_FONTS = [Path(f"/usr/share/fonts/opentype/noto/Noto{style}CJK-Regular.ttc") for style in ("Sans", "Serif")]
_SIZE, _CELLS, _DIRECTIONS, _COMPONENTS = 48, 8, 8, 64


def characters() -> str:
    """The Latin, Japanese and punctuation characters of CP932, which is what Japanese scanners write."""
    every = "".join(map(chr, [*range(0x21, 0x7F), *range(0x2010, 0x2016), *range(0x3001, 0xA000)]))
    known = every.encode("cp932", "ignore").decode("cp932")
    return "".join(sorted({each for each in known if unicodedata.is_normalized("NFKC", each)}))


def draw(character: str, font: ImageFont.FreeTypeFont) -> NDArray[np.float32]:
    """Blurred, since a scanner confuses what still looks alike when the detail is gone."""
    image = Image.new("L", (_SIZE, _SIZE))
    ImageDraw.Draw(image).text((_SIZE / 2, _SIZE / 2), character, 255, font, anchor="mm")
    return np.asarray(image.filter(ImageFilter.GaussianBlur(1.3)), np.float32) / np.float32(255)


def strokes(image: NDArray[np.float32]) -> NDArray[np.float32]:
    """How much edge runs in each direction, around each cell of a grid."""
    down, across = np.gradient(image)
    angles = np.arange(_DIRECTIONS)[:, None, None] * 2 * np.pi / _DIRECTIONS
    edges = np.hypot(down, across) * np.maximum(0, np.cos(np.arctan2(down, across) - angles)) ** 4
    cell = _SIZE / _CELLS
    near = np.exp(-(((np.arange(_SIZE) + 0.5) / cell - np.arange(_CELLS)[:, None] - 0.5) ** 2) / (2 * 0.6**2))
    return np.asarray(np.sqrt(near @ edges @ near.T).ravel(), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fonts", type=Path, nargs="+", default=_FONTS)
    fonts, known = [ImageFont.truetype(each, _SIZE - 6) for each in parser.parse_args().fonts], characters()
    images = [[draw(character, font) for font in fonts] for character in known]
    vectors = np.stack([np.concatenate([strokes(image) for image in each]) for each in images])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors -= vectors.mean(0)
    vectors = vectors @ np.linalg.svd(vectors, full_matrices=False)[2][:_COMPONENTS].T
    np.savez_compressed(
        SHAPES_FILE,
        characters=np.array([ord(each) for each in known], np.uint16),
        vectors=np.round(vectors * 127 / np.abs(vectors).max()).astype(np.int8),
        ink=np.array([np.mean(each) * 255 for each in images], np.uint8),
    )


if __name__ == "__main__":
    main()
