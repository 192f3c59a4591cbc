"""Attention in torch. No function makes a tensor from nothing: a trace would tie that to the device it ran on."""

import torch
from torch import Tensor

from tracing.architectures.base import MASKED_SCORE


def by_head(x: Tensor, heads: int) -> Tensor:
    """From [rows, length, width] to [rows, heads, length, head size]."""
    return x.reshape(x.size(0), x.size(1), heads, -1).transpose(1, 2)


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, heads: int, scale: float) -> Tensor:
    """Eager attention over [rows, length, width], with `bias` as [rows, 1 or heads, queries, keys]."""
    scores = torch.matmul(by_head(query, heads) * scale, by_head(key, heads).transpose(2, 3)) + bias
    shares = torch.softmax(scores, -1).type_as(value)  # The bias is fp32, so the softmax is too, even in an fp16 model.
    return torch.matmul(shares, by_head(value, heads)).transpose(1, 2).flatten(2)


def segment_bias(queries: Tensor, keys: Tensor, masked_score: float = MASKED_SCORE) -> Tensor:
    """From segment ids, [rows, queries] and [rows, keys], the bias that keeps attention within one."""
    return ((queries.unsqueeze(2) != keys.unsqueeze(1)).float() * masked_score).unsqueeze(1)


def window_bias(queries: Tensor, keys: Tensor, window: int, masked_score: float = MASKED_SCORE) -> Tensor:
    """From positions, [rows, queries] and [rows, keys], the bias that keeps attention within the window."""
    return (((queries.unsqueeze(2) - keys.unsqueeze(1)).abs() > window).float() * masked_score).unsqueeze(1)


def rotate(x: Tensor, cos: Tensor, sin: Tensor, heads: int) -> Tensor:
    """Turns the two halves of each head of [rows, length, width], by tables of [length, head size / 2]."""
    each_head = x.reshape(x.size(0), x.size(1), heads, -1)
    half, cos, sin = int(cos.size(1)), cos.unsqueeze(1), sin.unsqueeze(1)
    first, second = each_head[:, :, :, :half], each_head[:, :, :, half:]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], 3).flatten(2)


def relative_scores(x: Tensor, table: Tensor, heads: int) -> Tensor:
    """Each token's product with the table's column for each other token, as [rows, heads, length, length]."""
    rows, length, middle = x.size(0), x.size(1), int(table.size(2)) // 2
    by_distance = torch.matmul(by_head(x, heads), table[:, :, middle + 1 - length : middle + length])
    # Read with rows one shorter, each token's scores move one place to the right of the previous token's.
    shifted = by_distance.flatten(2)[:, :, length - 1 : -1].reshape(rows, heads, length, -1)
    return shifted[:, :, :, :length]


# A trace would fix the steps, which depend on the texts' lengths.
@torch.jit.script_if_tracing  # type: ignore[untyped-decorator]
def attend_by_length(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    positions: Tensor,
    segment_ids: Tensor,
    heads: int,
    scale: float,
    window: int,
    long_text: int,
) -> Tensor:
    """Attention over [tokens, width], with a negative `window` for none."""
    if segment_ids.size(1) <= long_text:
        token_at = ((segment_ids.flatten() != 0).cumsum(0) - 1).reshape(segment_ids.size())
        bias = segment_bias(segment_ids, segment_ids)
        if window >= 0:
            bias = bias + window_bias(token_at, token_at, window)
        context = attend(query[token_at], key[token_at], value[token_at], bias, heads, scale)
        return context[segment_ids != 0]
    starts: list[int] = (positions == 0).nonzero().flatten().tolist()
    starts.append(positions.size(0))
    parts: list[Tensor] = []
    for text in range(len(starts) - 1):
        start, end = starts[text], starts[text + 1]
        for first in range(start, end, long_text):
            last = min(first + long_text, end)
            low, high = (max(start, first - window), min(end, last + window)) if window >= 0 else (start, end)
            bias = query.new_zeros([1])
            if window >= 0:
                bias = window_bias(positions[None, first:last], positions[None, low:high], window)
            block = attend(query[None, first:last], key[None, low:high], value[None, low:high], bias, heads, scale)
            parts.append(block[0])
    return torch.cat(parts)
