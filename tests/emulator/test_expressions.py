"""Seeded random expressions, compiled for the GPU and for the host, give the same bits."""

import ctypes
import random
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tests.support.emulated import TARGETS, compile_kernels, launch, needs_compilers, tool

pytestmark = needs_compilers
HEADER = (Path(__file__).parent / "kernels/expressions.h").read_text()
INTEGERS = ["i8", "u8", "i16", "u16", "i32", "u32", "i32", "u32", "i64", "u64"]
FLOATS = ["f16", "f32", "f32", "f64"]
INPUTS = [kind for kind in ("u64", "f16", "f32", "f64") for _ in range(3)]
CASES, EXPRESSIONS = 192, 24

# Each # is an operand of the result's type, and each ? a condition.
EITHER = ["(? #: #)", "smaller(#, #)", "larger(#, #)", "smaller(larger(#, #), #)"]
INTEGER_FORMS = [
    *EITHER,
    *(
        f"{name}(#, #)"
        for name in ["add", "subtract", "multiply", "multiply_high", "divide", "modulo", "shift_left", "shift_right"]
    ),
    *(f"{name}(#, #)" for name in ("add_saturated", "overflows", "rotate")),
    *(
        f"{name}(#)"
        for name in ["magnitude", "count_ones", "leading_zeros", "trailing_zeros", "swap_bytes", "reverse_bits"]
    ),
    *("# & #", "# | #", "# ^ #", "~#", "# & ~#", "add(multiply(#, #), #)", "# >> 3 & 31", "add(add(#, #), #)"),
]
FLOAT_FORMS = [
    *EITHER,
    *("# + #", "# - #", "# * #", "# / #", "-#", "fused(#, #, #)", "minimum(#, #)", "maximum(#, #)", "with_sign(#, #)"),
    *(f"{name}(#)" for name in ("absolute", "root", "down", "up", "truncated", "nearest")),
    *(f"paired(#, #, #, [](auto p, auto q) {{ return {form}; }})" for form in ("p * q.yx - p", "-p + q", "p.yy * q")),
]
SHORT_FORMS = [f"paired(#, #, #, [](auto p, auto q) {{ return {form}; }})" for form in ("p * q + p.yx", "p - q >> 2")]


def leaf(rng, kind):
    if rng.random() < 0.8:
        return f"input<{kind}>(in, {INPUTS.index(kind if kind in FLOATS else 'u64') + rng.randrange(3)})"
    if kind in FLOATS:
        return f"({kind}){rng.choice([0.5, 1.0, -2.0, 4.0, 3.0, 0.1, -1000.25])}"
    return f"({kind}){rng.choice([1, 7, -3, 64, 255, 1000, -100, 0xFFFF, 0xFFFFFF, rng.getrandbits(63)])}"


def expression(rng, kind, kinds, depth):
    if not depth:
        return leaf(rng, kind)
    if rng.random() < 0.25:
        # Conversions to f16 from wider than f32 may round twice on the GPU.
        other = rng.choice([other for other in kinds if kind != "f16" or "64" not in other])
        inner = expression(rng, other, kinds, depth - 1)
        return f"to_integer<{kind}>({inner})" if other in FLOATS and kind in INTEGERS else f"({kind}){inner}"
    forms = FLOAT_FORMS if kind in FLOATS else INTEGER_FORMS + 3 * SHORT_FORMS * (kind == "u16")
    pieces = []
    for character in rng.choice(forms):
        if character == "?":
            other = rng.choice(kinds)
            left, right = (expression(rng, other, kinds, depth - 1) for _ in range(2))
            character = f"{left} {rng.choice(['<', '<=', '==', '!=', '>', '>='])} {right} ?"
        pieces.append(expression(rng, kind, kinds, depth - 1) if character == "#" else character)
    return f"(({kind})({''.join(pieces)}))"


def inputs(seed):
    """Random bits, ordinary values and edge cases, a third each."""
    rng = np.random.default_rng(seed)
    words = rng.integers(0, 2**64, (CASES, len(INPUTS)), np.uint64)
    for column, kind in enumerate(INPUTS):
        if kind == "u64":
            ordinary = rng.integers(-300, 300, CASES)
            edges = (1 << rng.choice([0, 7, 8, 15, 16, 24, 31, 32, 63], CASES)) - rng.integers(0, 2, CASES)
        else:
            limits = np.finfo(kind.replace("f", "float"))
            special = [0, -0.0, 1, -1, 2.5, np.inf, -np.inf, np.nan, limits.max, limits.tiny, limits.tiny / 4]
            ordinary, edges = (
                rng.normal(0, 20, CASES).astype(limits.dtype),
                rng.choice(special, CASES).astype(limits.dtype),
            )
        choices = [values.view(f"u{values.itemsize}") for values in (words[:, column], ordinary, edges)]
        words[:, column] = np.choose(rng.integers(0, 3, CASES), choices)
    return words


@cache
def problem(seed, family):
    """The expressions, a function that evaluates them, its inputs and the host's results."""
    rng = random.Random(f"{family} {seed}")
    results, kinds = (
        (INTEGERS, INTEGERS) if family == "integer" else (FLOATS * 3 + INTEGERS[::3], FLOATS * 3 + INTEGERS)
    )
    expressions = [expression(rng, rng.choice(results), kinds, rng.randint(1, 3)) for _ in range(EXPRESSIONS)]
    body = "".join(f"  out[{index}] = output({text});\n" for index, text in enumerate(expressions))
    source = f'{HEADER}extern "C" DEVICE void evaluate(const u64* __restrict in, u64* __restrict out) {{\n{body}}}\n'
    words, expected = inputs(seed), np.zeros((CASES, EXPRESSIONS), np.uint64)
    with tempfile.TemporaryDirectory() as folder:
        options = ["-x", "c++", "-std=c++17", "-DDEVICE=", "-ffp-contract=off", "-shared", "-fPIC", "-w"]
        tool("clang++-15", *options, "-", "-o", f"{folder}/host.so", source=source.encode())
        host = ctypes.CDLL(f"{folder}/host.so")
    for row, out in zip(words, expected, strict=True):
        host.evaluate(row.ctypes, out.ctypes)
    return expressions, source, words, expected


# With one case to a work-group, the compiler moves what it can to the scalar ALU.
KERNELS = "".join(
    f"""KERNEL per_{name}(const u64* __restrict in, u64* __restrict out) {{
          [[clang::always_inline]] evaluate(in + {case} * {len(INPUTS)}, out + {case} * {EXPRESSIONS});
        }}"""
    for name, case in (("lane", "INDEX"), ("group", "GROUP"))
)


def check(seed, family, target, level):
    expressions, source, words, expected = problem(seed, family)
    code = compile_kernels(source + KERNELS, target, level, ("-w",))
    for kernel, cases, workgroup in (("per_lane", CASES, 128), ("per_group", CASES, 1), ("per_group", 1, 1)):
        found = np.zeros_like(expected[:cases])
        launch(code, kernel, cases, workgroup, words, found)
        for case, index in np.argwhere(found != expected[:cases])[:1]:
            pytest.fail(
                f"{kernel}: {expressions[index]} gave {found[case, index]:#x}, not {expected[case, index]:#x}, "
                f"for {[hex(word) for word in words[case]]}"
            )


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("family", ["integer", "float"])
@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 12))])
def test_random_expressions(seed, family, level):
    check(seed, family, TARGETS[seed % len(TARGETS)], level)


@pytest.mark.parametrize("target", ["gfx906", "gfx908"])
def test_processors_that_only_replay_uses(target):
    check(0, "float", target, "-O2")
