"""The allocations of one process, looked up by address as they stood at a given time."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

from gpudiag.capture.records import Allocation


class Allocations:
    """Iterates in order of address. Allocations may nest, and an address may be reused."""

    def __init__(self, allocations: Iterable[Allocation]) -> None:
        self._sorted = sorted(allocations, key=lambda allocation: allocation.address)
        self._starts = [allocation.address for allocation in self._sorted]
        self._reach = list(accumulate((allocation.end for allocation in self._sorted), max))

    def __iter__(self) -> Iterator[Allocation]:
        return iter(self._sorted)

    def __len__(self) -> int:
        return len(self._sorted)

    def overlapping(self, start: int, end: int) -> Iterator[Allocation]:
        """Those that ever held a byte of this range."""
        index = bisect_right(self._starts, end - 1) - 1
        while index >= 0 and self._reach[index] > start:
            if self._sorted[index].end > start:
                yield self._sorted[index]
            index -= 1

    def holding(self, address: int, time: int) -> Allocation | None:
        """The smallest one that was live there at that time, or else the last one freed there before it."""
        earlier = [allocation for allocation in self.overlapping(address, address + 1) if allocation.time <= time]
        if live := [allocation for allocation in earlier if allocation.live_at(time)]:
            return min(live, key=lambda allocation: allocation.size)
        return max(earlier, key=lambda allocation: allocation.freed_time, default=None)

    def live_at(self, time: int) -> list[Allocation]:
        return [allocation for allocation in self._sorted if allocation.live_at(time)]
