"""Functions of each number in a vector."""

from model_server.backends.native.kernels.primitives import Vector, fma, inlined, same_bits, where
from model_server.backends.native.operands import ACTIVATIONS

# Adding 1.5 * 2^23 leaves the nearest whole number in a float's low bits.
ROUNDER, ROUNDER_BITS = 12582912.0, 0x4B400000
_GELU, _GELU_TANH, _RELU, _SILU = (ACTIVATIONS.index(each) for each in ("gelu", "gelu_tanh", "relu", "silu"))


@inlined
def magnitude(x: Vector) -> Vector:
    return same_bits(same_bits(x) & 0x7FFFFFFF)


@inlined
def exponential(x: Vector) -> Vector:
    """Below -60 it gives 0, so that no slow denormal numbers arise."""
    bounded = where(x > 88, 88, x)
    power = fma(bounded, 1.44269504, ROUNDER)
    whole = power - ROUNDER
    r = fma(whole, 2.12194440e-4, fma(whole, -0.693359375, bounded))
    series = fma(fma(fma(fma(fma(fma(r, 1 / 720, 1 / 120), r, 1 / 24), r, 1 / 6), r, 1 / 2), r, 1), r, 1)
    return where(-60 > x, 0, series * same_bits((same_bits(power) + 127) << 23))  # noqa: SIM300


@inlined
def activated(x: Vector, activation: int) -> Vector:
    if activation == _GELU:
        # The tail of the normal distribution is formula 7.1.26 of Abramowitz and Stegun, which is within 1e-7.
        t = 1 / fma(magnitude(x), 0.231641888, 1)
        series = fma(fma(fma(fma(t, 0.5307027145, -0.7265760135), t, 0.7107068705), t, -0.142248368), t, 0.127414796)
        tail = series * t * exponential(x * x * -0.5)
        return x * where(x > 0, 1 - tail, tail)
    if activation == _RELU:
        return where(0 > x, 0, x)  # noqa: SIM300
    if activation == _GELU_TANH:
        return x / (1 + exponential(x * -1.595769122 * fma(x * x, 0.044715, 1)))
    if activation == _SILU:
        return x / (1 + exponential(0 - x))
    return 2 / (1 + exponential(x * -2)) - 1
