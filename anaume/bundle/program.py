"""`program.json`: the forward pass of a `native` bundle, as a list of steps, and where its weights lie.

A matrix of weights, [outputs, inputs], is stored as two arrays. NAME.codes is [panels, words, PANEL, codes in a word].
A panel is PANEL outputs side by side, and a word is 32 bits of inputs that follow each other: two int16, or four uint8
with 128 added. The last panel and the last word are padded with zero weights. NAME.scales is float32 [panels, blocks
of inputs, PANEL], and says what one unit of the codes is worth. The kernels have the same figures built in.
"""

from typing import Literal

from pydantic import BaseModel

PANEL, BLOCK = 32, 256
# The greatest Euclidean length of a block's codes, and the largest code. The square of the first is just under 2**31.
LENGTH, LARGEST = 46_000, 32_767
# Arrays start at multiples of this, and a table of relative positions ends in this many spare columns.
ALIGNMENT = 64


class Array(BaseModel):
    offset: int
    dtype: Literal["<f4", "<i2", "|u1"]
    shape: list[int]


class Step(BaseModel):
    operation: Literal[
        "embed",
        "quantize",
        "linear",
        "norm",
        "add",
        "multiply",
        "neighbours",
        "masked",
        "attention",
        "masked_attention",
    ]
    inputs: list[int]
    """The earlier steps whose results it reads."""
    options: dict[str, str | int | None]


class Head(BaseModel):
    """The matrix that scores the vocabulary."""

    name: str
    bias: str
    outputs: int
    smoothing: str | None
    """For 8-bit weights, the name of their input's shift and gain."""


class Program(BaseModel):
    heads: int
    epsilon: float
    arrays: dict[str, Array]
    steps: list[Step]
    """The last one gives the input of the vocabulary head."""
    head: Head
