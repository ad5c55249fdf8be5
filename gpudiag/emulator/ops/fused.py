"""a * b + c with one rounding, which numpy lacks.

The exact sum is first rounded to odd: an inexact result gets its last bit set. Rounding that again, to fewer bits,
gives the same as rounding once (Boldo and Melquiond, "Emulation of FMA and correctly rounded sums", 2008).
"""

from fractions import Fraction
from typing import Any

import numpy as np

from gpudiag.emulator.waves import F16, F32, F64, I64, U32

_BELOW_F32_HALF_ULP = (1 << 28) - 1


def _exact_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum and what rounding lost."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _sum_to_odd(a: Any, b: Any) -> Any:
    total, lost = _exact_sum(a, b)
    inexact = np.abs(lost) > 0
    towards_zero = total.view(I64) - (inexact & (np.signbit(lost) != np.signbit(total)))
    return (towards_zero | inexact).view(F64)


def _halves(value: Any) -> tuple[Any, Any]:
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def fma16(a: Any, b: Any, c: Any) -> Any:
    return (a.astype(F64) * b + c).astype(F16)


def fma32(a: Any, b: Any, c: Any) -> Any:
    product = a.astype(F64) * b
    total = product + c
    rounded = total.astype(F32)
    # The second rounding can go wrong only from a tie, which is rare, and has these bits clear.
    if ((total.view(I64).astype(U32) & _BELOW_F32_HALF_ULP == 0) & (rounded != total)).any():
        return _sum_to_odd(product, c.astype(F64)).astype(F32)
    return rounded


def fma64(a: Any, b: Any, c: Any) -> Any:
    # Work on the significands, where nothing overflows. An addend far below the product only breaks ties.
    (x, x_exponent), (y, y_exponent), (z, z_exponent) = np.frexp(a), np.frexp(b), np.frexp(c)
    exponent = x_exponent + y_exponent
    gap = z_exponent - exponent
    product = x * y
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(y)
    product_lost = x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
    total, lost = _exact_sum(np.ldexp(z, np.minimum(np.maximum(gap, -200), 200)), product)
    scaled = total + _sum_to_odd(lost, product_lost)
    fused = np.ldexp(scaled, exponent)

    negligible = (gap > 200) & (c != 0)
    special = ~np.isfinite(scaled) | (product == 0)
    denormal = (np.abs(fused) <= np.finfo(F64).smallest_normal) & (scaled != 0) & ~(special | negligible)
    if denormal.any():
        # ldexp rounded these a second time. Far below the smallest denormal, that changes nothing.
        denormal &= np.frexp(scaled)[1] + exponent > -1076
        operands = zip(*(np.broadcast_to(value, fused.shape)[denormal].tolist() for value in (a, b, c)), strict=True)
        fused[denormal] = [float(Fraction(p) * Fraction(q) + Fraction(r)) for p, q, r in operands]
    return np.where(special, product + c, np.where(negligible, c, fused))
