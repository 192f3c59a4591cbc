"""`program.json`: the forward pass of a `native` bundle, as a list of steps, and where its weights lie.

A matrix of weights, [outputs, inputs], is stored as two arrays. NAME.codes is [panels, words, PANEL, codes in a word].
A panel is PANEL outputs side by side, and a word is 32 bits of inputs that follow each other: two int16, or four uint8
with 128 added. The last panel and the last word are padded with zero weights. NAME.scales is float32 [panels, blocks
of inputs, PANEL], and says what one unit of the codes is worth.
"""

from typing import Literal

from pydantic import BaseModel, Field

PANEL, BLOCK = 32, 256
# The greatest Euclidean length of a block's codes. Its square is just under 2**31.
LENGTH = 46_000
INT16_MAX = 32_767
# For Winograd's inner product, the largest codes of a weight and of an input, whose sum must fit in 16 bits.
# Inputs get the larger part because they have more outliers.
WINOGRAD_WEIGHT = 12_287
WINOGRAD_INPUT = INT16_MAX - WINOGRAD_WEIGHT
# Arrays start at multiples of this, and a table of relative positions ends in this many spare columns.
ALIGNMENT = 64


class Array(BaseModel):
    offset: int = Field(ge=0, lt=2**63)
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
    heads: int = Field(ge=1)
    epsilon: float
    arrays: dict[str, Array]
    steps: list[Step]
    """The last one gives the input of the vocabulary head."""
    head: Head
    largest_weight: int = Field(INT16_MAX, ge=1, le=INT16_MAX)
    largest_input: int = Field(INT16_MAX, ge=1, le=INT16_MAX)
