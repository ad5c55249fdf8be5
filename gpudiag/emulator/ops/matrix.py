"""Matrix instructions that multiply one block: D = A × B + C, with each matrix spread over a wave.

Lane l holds row l % size of A, or that column of B, and a run of consecutive k. It holds the same column of C and D,
in runs of four rows (one, for 64-bit values) that go round the groups of lanes.
"""

from functools import partial

import numpy as np

from gpudiag.emulator.instruction import Instruction, constant, register_number
from gpudiag.emulator.memory import Array
from gpudiag.emulator.ops import Builder
from gpudiag.emulator.ops.vector import TYPES
from gpudiag.emulator.waves import F32, F64, I8, I64, LANES, U16, U32, Operation, Waves

_ELEMENTS = {**TYPES, "bf16": U16, "i8": I8}


def _elements(w: Waves, registers: range, kind: str) -> Array:
    """What each lane holds, as (waves, lanes, values)."""
    values = np.stack([w.spread(w.v[register]) for register in registers], -1).view(_ELEMENTS[kind])
    return (values.astype(U32) << 16).view(F32) if kind == "bf16" else values


def _multiply(result: str, size: int, depth: int, kind: str, ins: Instruction) -> Operation:
    dtype, groups = TYPES[result], LANES // size
    count = size * size // LANES * dtype.itemsize // 4
    run_of_rows = 1 if dtype is F64 else 4
    factors = [ins.vgprs(operand, depth // groups * _ELEMENTS[kind].itemsize // 4) for operand in ins.operands[1:3]]
    addend = None if register_number(ins.operands[3]) is None else ins.vgprs(ins.operands[3], count)
    fixed = np.array(0 if addend else constant(ins.operands[3], dtype), f"u{dtype.itemsize}").view(dtype)
    registers = ins.vgprs(ins.operands[0], count, written=True)
    ins.crosses_lanes = True

    def matrix(w: Waves, source: range) -> Array:
        by_group = _elements(w, source, kind).reshape(w.count, groups, size, -1)
        return by_group.transpose(0, 2, 1, 3).reshape(w.count, size, depth).astype(F64)

    def run(w: Waves) -> None:
        product = matrix(w, factors[0]) @ matrix(w, factors[1]).transpose(0, 2, 1)
        by_lane = product.reshape(w.count, -1, groups, run_of_rows, size).transpose(0, 2, 4, 1, 3)
        total = by_lane.reshape(w.count, LANES, -1) + (_elements(w, addend, result) if addend else fixed)
        words = (total.astype(I64) if dtype.kind == "i" else total).astype(dtype, order="C").view(U32)
        w.v.update(zip(registers, words.transpose(2, 0, 1).copy(), strict=True))  # whatever EXEC is

    return run


_SHAPES = [
    ("f64", 16, 4, "f64"),
    *(("f32", size, 64 // size, "f32") for size in (16, 32)),
    *(("f32", size, 256 // size, kind) for size in (16, 32) for kind in ("f16", "bf16")),
    *(("i32", size, values // size, "i8") for size in (16, 32) for values in (256, 512)),
]

# gfx942 spells the same instructions with an underscore.
BUILDERS: dict[str, Builder] = {
    f"v_mfma_{result}_{size}x{size}x{depth}{spelling}": partial(_multiply, result, size, depth, kind)
    for result, size, depth, kind in _SHAPES
    for spelling in (f"_{kind}", "bf16_1k" if kind == "bf16" else kind)
}
