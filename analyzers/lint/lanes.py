"""Works out which lane each shuffle reads, by computing whatever depends only on the lane's number."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from gpudiag.analyzers.lint.stream import Operation, registers

Vector = Any  # one int64 for each lane, or a plain int that they share
_ORIGINS = ("v_mbcnt", "v_mov_b32", "s_mov_b32", "s_movk")
_WORD = 0xFFFF_FFFF


class Shuffle(NamedTuple):
    address: int
    pattern: Literal["down", "up", "xor", "itself", "other", "unknown"]
    distance: int = 0
    spans_64: bool = False  # it was given the whole wavefront as its width, and not a part


class Shuffles(NamedTuple):
    found: list[Shuffle]
    has_two_leaders: bool  # something tests for the first, or the last, lane of each half


def _signed(value: Vector) -> Vector:
    return (value ^ 0x8000_0000) - 0x8000_0000


_ARITHMETIC: dict[str, Callable[..., Vector]] = {
    "mov": lambda a: a,
    "movk": lambda a: (a ^ 0x8000) - 0x8000,
    "not": lambda a: ~a,
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "add": lambda a, b: a + b,
    "addc": lambda a, b, carry: a + b + carry,
    "sub": lambda a, b: a - b,
    "subrev": lambda a, b: b - a,
    "subb": lambda a, b, borrow: a - b - borrow,
    "subbrev": lambda a, b, borrow: b - a - borrow,
    "lshl": lambda a, b: a << (b & 31),
    "lshlrev": lambda a, b: b << (a & 31),
    "lshrrev": lambda a, b: b >> (a & 31),
    "bfe": lambda a, b, c: a >> (b & 31) & (1 << (c & 31)) - 1,
    "bfi": lambda a, b, c: a & b | ~a & c,
    "add3": lambda a, b, c: a + b + c,
    "or3": lambda a, b, c: a | b | c,
    "and_or": lambda a, b, c: a & b | c,
    "lshl_or": lambda a, b, c: a << (b & 31) | c,
    "lshl_add": lambda a, b, c: (a << (b & 31)) + c,
    "add_lshl": lambda a, b, c: (a + b & _WORD) << (c & 31),
    "cndmask": lambda a, b, chosen: np.where(chosen, b, a),
}
_COMPARISONS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
_COMPARISONS |= {"gt": np.greater, "ge": np.greater_equal}


@cache
def _meaning(name: str) -> Callable[..., Vector] | None:
    if found := re.fullmatch(r"v_cmpx?_(eq|ne|lt|le|gt|ge)_([iu])32", name):
        compare = _COMPARISONS[found[1]]
        return (lambda a, b: compare(_signed(a), _signed(b)) * 1) if found[2] == "i" else lambda a, b: compare(a, b) * 1
    found = re.fullmatch(r"[sv]_(\w+?)(?:_nc|_co)?_[biu]32", _with_carry(name))
    return _ARITHMETIC.get(found[1]) if found else None


def _with_carry(name: str) -> str:
    """gfx10's names in gfx9's spelling."""
    return name.replace("add_co_ci", "addc").replace("sub_co_ci", "subb").replace("subrev_co_ci", "subbrev")


@cache
def _constant(operand: str) -> int | None:
    return int(operand, 0) & _WORD if re.fullmatch(r"-?(0|[1-9]\d*)|0x[0-9a-f]+", operand) else None


class _Evaluator:
    """Follows the code in address order. A compiler computes lane numbers once, ahead of their uses."""

    def __init__(self, lanes: int, is_kernel: bool) -> None:
        self.lane = np.arange(lanes)
        # In a kernel, v0 starts as the work-item's number. A mask is kept under its first register.
        self.values: dict[str, Vector] = {"v0": self.lane} if is_kernel else {}
        self.masks: dict[str, Vector] = {}
        self.known = set(self.values)
        self.wide: set[str] = set()  # computed from a width of 64
        self.has_two_leaders = False

    def step(self, operation: Operation) -> None:
        # Most instructions have nothing to do with lane numbers.
        related = not self.known.isdisjoint(operation.read) or operation.name.startswith(_ORIGINS)
        if not related and self.known.isdisjoint(operation.written):
            return
        result = self._result(operation) if related and not operation.modifiers else None
        wide = result is not None and (not self.wide.isdisjoint(operation.read) or self._is_width(operation, result))
        for register in operation.written:
            self.values.pop(register, None)
            self.masks.pop(register, None)
        self.wide.difference_update(operation.written)
        self.known.difference_update(operation.written)
        if result is None or not operation.written:
            return
        if operation.name.startswith("v_cmp"):
            self.masks[operation.written[0]] = result
            self.has_two_leaders |= _picks_two_leaders(result)
        else:
            self.values[operation.written[0]] = result & _WORD
        self.known.add(operation.written[0])
        if wide:
            self.wide.add(operation.written[0])

    def shuffle(self, address: int, operation: Operation) -> Shuffle:
        index = self.values.get(operation.sources[0])
        if index is None or operation.modifiers:
            return Shuffle(address, "unknown")
        lane, count = self.lane, len(self.lane)
        source = (index >> 2) % count + 0 * lane
        still, down, up = source == lane, int(source[0]), count - 1 - int(source[-1])
        if still.all():
            return Shuffle(address, "itself")
        if (source == lane ^ down).all():
            return Shuffle(address, "xor", down, operation.sources[0] in self.wide)
        if down and (still | (source == (lane + down) % count)).all():
            return Shuffle(address, "down", down, not still[31])
        if up and (still | (source == (lane - up) % count)).all():
            return Shuffle(address, "up", up, not still[32 % count])
        return Shuffle(address, "other")

    def _result(self, operation: Operation) -> Vector:
        name, sources = operation.name, operation.sources
        if name.startswith("v_mbcnt") and sources[0] == "-1":
            below = np.minimum(self.lane, 32) if "_lo" in name else np.maximum(self.lane - 32, 0)
            base = self._value(sources[1])
            return None if base is None else below + base
        if not (meaning := _meaning(name)):
            return None
        takes_mask = name.startswith(("v_cndmask", "v_addc", "v_subb")) or "_co_ci" in name
        values = [self._value(source) for source in (sources[:2] if takes_mask else sources)]
        if takes_mask:
            values.append(self.masks.get(registers(sources[2])[0] if len(sources) > 2 else "vcc_lo"))
        if any(value is None for value in values) or len(values) != meaning.__code__.co_argcount:
            return None
        return meaning(*values)

    def _value(self, operand: str) -> Vector:
        return self.values.get(operand, _constant(operand))

    def _is_width(self, operation: Operation, result: Vector) -> bool:
        """HIP bounds __shfl_xor by (lane + width) & -width."""
        return (
            operation.name.startswith(("v_and_b32", "v_add_"))
            and isinstance(result, np.ndarray)
            and bool((result == 64).all())
        )


def _picks_two_leaders(mask: Vector) -> bool:
    if not isinstance(mask, np.ndarray) or len(mask) != 64 or mask.sum() not in (2, 62):
        return False
    return np.flatnonzero(mask != mask[1]).tolist() in ([0, 32], [31, 63])


def shuffles_in(
    operations: Iterable[tuple[int, Operation]], lanes: int, is_kernel: bool, enough: Callable[[list[Shuffle]], bool]
) -> Shuffles:
    """Stops early once `enough` says so of those found."""
    evaluator, found = _Evaluator(lanes, is_kernel), []
    for address, operation in operations:
        if operation.name == "ds_bpermute_b32":
            found.append(evaluator.shuffle(address, operation))
            if enough(found):
                break
        evaluator.step(operation)
    return Shuffles(found, evaluator.has_two_leaders)
