"""Fused multiply-add agrees with the C library's, in the cases where rounding twice would not."""

import ctypes
import ctypes.util

import numpy as np
import pytest

from gpudiag.emulator.ops.fused import fma32, fma64

COUNT = 4000


def operands(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)

    def sparse(lowest, highest):
        """Few bits are set, so that sums are often exact ties."""
        significand = 1 + np.ldexp(
            rng.choice([-1, 0, 1], (2, COUNT)), -rng.integers(1, limits.nmant + 1, (2, COUNT))
        ).sum(0)
        return np.ldexp(significand * rng.choice([-1, 1], COUNT), rng.integers(lowest, highest, COUNT)).astype(dtype)

    bits = rng.integers(0, 256, (3, COUNT * limits.bits // 8), np.uint8).view(dtype)
    a, b = rng.normal(size=(2, COUNT)).astype(dtype)
    low, high, span = limits.minexp, limits.maxexp, 3 * limits.nmant
    edges = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, limits.max, -limits.max, limits.smallest_subnormal, limits.tiny]
    families = [
        bits,
        (a, b, -a * b),
        (sparse(-2, 2), sparse(-2, 2), sparse(-span, span)),
        (sparse(-2, 2), sparse(-2, 2), sparse(low, low + 9)),
        (
            sparse(low // 2 - limits.nmant, low // 2),
            sparse(low // 2 - 4, low // 2),
            sparse(low - limits.nmant, low + 2),
        ),
        (sparse(high // 2 - 1, high // 2 + 1), sparse(high // 2 - 1, high // 2 + 1), sparse(high - 2, high)),
        np.array(np.meshgrid(edges, edges, edges), dtype).reshape(3, -1),
    ]
    return np.concatenate(families, 1)


@pytest.mark.parametrize(("ours", "name", "dtype"), [(fma32, "fmaf", np.float32), (fma64, "fma", np.float64)])
def test_fused_multiply_add(ours, name, dtype):
    real = np.ctypeslib.as_ctypes_type(dtype)
    theirs = ctypes.CFUNCTYPE(real, real, real, real)((name, ctypes.CDLL(ctypes.util.find_library("m"))))
    with np.errstate(all="ignore"):
        a, b, c = operands(dtype)
        found = ours(a, b, c)
        expected = np.array(list(map(theirs, a.tolist(), b.tolist(), c.tolist())), dtype)
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()
