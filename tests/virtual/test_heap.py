import random

import pytest

from gpudiag.virtual.memory import PAGE, Heap


def test_blocks_are_zeroed_never_overlap_and_merge_when_freed():
    heap, live, chance = Heap(257 * PAGE), {}, random.Random(7)
    for _ in range(2000):
        if len(live) < 20 and chance.random() < 0.6:
            size = chance.randint(1, 4) * PAGE
            start = heap.allocate(size)
            assert heap.bytes[start : start + size] == bytes(size)
            heap.bytes[start : start + size] = b"\1" * size
            live[start] = size
        elif live:
            start = chance.choice(list(live))
            assert heap.bytes[start : start + live[start]] == b"\1" * live[start]
            heap.release(start, live.pop(start))
    for start, size in live.items():
        heap.release(start, size)
    assert heap.allocate(256 * PAGE) == PAGE
    with pytest.raises(MemoryError):
        heap.allocate(PAGE)
