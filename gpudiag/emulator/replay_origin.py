"""Finds which pointer argument a faulting address was computed from, by experiment.

The faulting work-group runs again with each pointer moved to a far copy of the address space, a different one for
each. If the same access then faults in one of the copies, that pointer is behind it. The run stores nothing.
"""

import struct
from functools import cache

from gpudiag.emulator import ForeignRegion, Memory, Region, Run, Stop

_COPY_BITS = 50
_MOST_POINTERS = 4096
_SECONDS = 3.0
_KERNARG_FIELD = 40


def origin_of(
    stop: Stop, memory: Memory, packet: bytes, packet_address: int, processor: str, kernarg: bytes
) -> int | None:
    """The offset of that pointer in `kernarg`; None where the address came from elsewhere, or the run differed."""
    if stop.kind != "memory-fault":
        return None
    moved = bytearray(kernarg + bytes(64))
    for number, word in enumerate(struct.unpack_from(f"<{min(len(kernarg) // 8, _MOST_POINTERS)}Q", kernarg), 1):
        if memory.find(word):
            struct.pack_into("<Q", moved, 8 * (number - 1), word + (number << _COPY_BITS))

    @cache
    def view(region: Region, shift: int) -> Region:
        return ForeignRegion(
            region.base + shift,
            region.size,
            lambda address, size: region.read(address - shift, size),
            lambda address, data: None,
            region.writable,
        )

    def find(address: int) -> Region | None:
        shift = (address + (1 << _COPY_BITS - 1)) >> _COPY_BITS << _COPY_BITS
        region = memory.find(address - shift)
        return view(region, shift) if region else None

    arguments = Region(int.from_bytes(packet[_KERNARG_FIELD:][:8], "little"), len(moved), moved, writable=False)
    run = Run(Memory([arguments], find), packet, processor, packet_address)
    run.keep_only(stop.workgroup)
    again = run.stop if run.advance(_SECONDS) else None
    if not again or (again.kind, again.pc, again.workitem) != (stop.kind, stop.pc, stop.workitem):
        return None
    number, rest = divmod((again.address - stop.address) % (1 << 64), 1 << _COPY_BITS)
    return 8 * (number - 1) if 0 < number <= len(kernarg) // 8 and not rest else None
