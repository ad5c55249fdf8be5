"""How a faulting address relates to one pointer that a kernel was given."""

from enum import IntEnum
from typing import NamedTuple

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.placement import describe_allocation, place
from gpudiag.analyzers.wording import duration
from gpudiag.capture.events import MemoryFault
from gpudiag.capture.layout import AllocationKind
from gpudiag.capture.records import Allocation
from gpudiag.text import byte_size

PAGE_SIZE = 4096
# Hardware faults only once an access leaves mapped memory, which may be many neighbours further on.
_NEAR = 64 << 20
_WRAP_SLACK = 1 << 20
_ELEMENT_SIZES = (1, 2, 4, 8, 16)


class Relation(IntEnum):
    """Lower is more telling."""

    INSIDE = 0
    NULL = 1
    NEAR = 2  # or where a 32-bit wrap would lead: either can be chance
    FAR = 3


class Match(NamedTuple):
    relation: Relation
    distance: int
    what: str  # a template; {} is the argument's name
    advice: str
    allocation: Allocation | None = None


def fault_range(fault: MemoryFault) -> range:
    """The driver reports only the page."""
    size = max(fault.site.size, 1) if fault.site else 1 if fault.address % PAGE_SIZE else PAGE_SIZE
    return range(fault.address, fault.address + size)


def match_pointer(evidence: Evidence, fault: MemoryFault, pointer: int, launched: int) -> Match | None:
    touched = fault_range(fault)
    allocation = place(pointer, evidence.process.allocations, launched).allocation
    if allocation:
        return _inside(fault, allocation) or _wrapped(touched, pointer, allocation) or _outside(fault, allocation)
    distance = max(touched.start - pointer, 0)
    if pointer >= touched.stop or distance >= _NEAR:
        return None
    if pointer < PAGE_SIZE:
        value = f"{pointer:#x}, next to null" if pointer else "null"
        what = f"the fault lies {f'{byte_size(distance)} after' if distance else 'at'} {{}}, which is {value}"
        return Match(Relation.NULL, distance, what, "Find why {} was never set; check its allocation's status.")
    what = "{} is not in recorded memory, so it is ordinary host memory, which the GPU cannot reach, or was never set"
    relation = Relation.NEAR if distance >= _WRAP_SLACK else Relation.INSIDE
    return Match(relation, distance, what, "Give {} device or pinned memory, and copy the data there.")


def describe_free(evidence: Evidence, allocation: Allocation, time: int) -> str:
    when = f"{duration(max(time - allocation.freed_time, 0))} before the fault"
    return f"Allocation {allocation.number} was freed {when}{evidence.origin(allocation.freed_stack)}."


def surroundings(evidence: Evidence, fault: MemoryFault) -> tuple[Allocation, str] | None:
    """What the address itself lies in or beside, whatever the arguments say."""
    touched, allocations = fault_range(fault), evidence.process.allocations
    around = list(allocations.overlapping(touched.start - PAGE_SIZE, touched.stop + 1))
    there = [a for a in around if a.time <= fault.time and a.address < touched.stop and touched.start < a.end]
    if held := max(there, key=lambda found: found.time, default=None):
        return held, f"in {describe_allocation(held)}" + ", which had been freed" * held.freed_by(fault.time)
    # The runtime's own buffers would only mislead.
    kinds = (AllocationKind.DEVICE, AllocationKind.GLOBAL) if fault.site else (AllocationKind.DEVICE,)
    beside = [a for a in around if a.live_at(fault.time) and a.kind in kinds]
    if held := min(beside, key=lambda found: (found.end > touched.start, -found.end), default=None):
        side = "past the end" if held.end <= touched.start else "before the start"
        return held, f"just {side} of {describe_allocation(held)}"
    return None


def _inside(fault: MemoryFault, allocation: Allocation) -> Match | None:
    touched, name = fault_range(fault), describe_allocation(allocation)
    if touched.start >= allocation.end or touched.stop <= allocation.address:
        return None
    if allocation.freed_by(fault.time):
        what = f"use after free: {{}} points into {name}, which had been freed"
        return Match(Relation.INSIDE, 0, what, "Free {} only after its last use on the GPU has finished.", allocation)
    if allocation.kind == AllocationKind.DEVICE and 0 <= allocation.gpu != fault.gpu >= 0:
        what = f"{{}} points into {name} on GPU {allocation.gpu}, which GPU {fault.gpu} cannot reach"
        return Match(Relation.INSIDE, 0, what, "Allocate {} on this GPU, or enable peer access.", allocation)
    if fault.site and (touched.start < allocation.address or touched.stop > allocation.end):
        return None
    what = f"the access is inside {name}, which {{}} points to, but this GPU is not allowed to make it"
    return Match(Relation.INSIDE, 0, what, "Check the access rights that {} was mapped with.", allocation)


def _wrapped(touched: range, pointer: int, allocation: Allocation) -> Match | None:
    offset = touched.start - pointer
    for size in _ELEMENT_SIZES:
        span = size << 32
        # An index that passed 2^31 turns negative; one just under 0, held unsigned, turns into nearly 2^32.
        overflowed = -span // 2 - len(touched) < offset < min(allocation.end - pointer - span, -_NEAR)
        just_overflowed = -len(touched) < offset + span // 2 < _WRAP_SLACK
        underflowed = 0 < span - offset <= _WRAP_SLACK and touched.start >= allocation.end + _NEAR
        if overflowed or just_overflowed or underflowed:
            cause = "a negative index held as unsigned" if underflowed else "an index that passed 2^31"
            where = f"{byte_size(abs(offset))} {'after' if underflowed else 'before'} {{}}"
            what = f"the fault is {where}, which looks like a 32-bit wrap: {cause}, with {size}-byte elements"
            advice = "Compute the index into {} in 64 bits, and check it."
            return Match(Relation.NEAR, _WRAP_SLACK, what, advice, allocation)
    return None


def _outside(fault: MemoryFault, allocation: Allocation) -> Match:
    touched = fault_range(fault)
    past = touched.stop > allocation.end
    nearest = touched.start if fault.site else touched.stop
    distance = max(touched.start - allocation.end if past else allocation.address - nearest, 0)
    amount = f"{distance:,} bytes" if fault.site and distance < _WRAP_SLACK else byte_size(distance)
    place_ = f"{amount if distance else 'just'} {'past the end' if past else 'before the start'}"
    what = f"the {'access' if fault.site else 'faulting page'} is {place_} of {{}}, {describe_allocation(allocation)}"
    relation = Relation.NEAR if distance < max(_NEAR, 8 * allocation.size) else Relation.FAR
    return Match(relation, distance, what, "Check the kernel's index into {} against its size.", allocation)
