"""The allocations of one process, looked up by address as they stood at a given time."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate

from gpudiag.capture.records import Allocation


class Allocations:
    """Iterates in order of address. Allocations may nest, and an address may be reused."""

    def __init__(self, allocations: Iterable[Allocation]) -> None:
        self._sorted = sorted(allocations, key=lambda allocation: allocation.address)
        self._starts = [allocation.address for allocation in self._sorted]
        self._reach = list(accumulate((allocation.end for allocation in self._sorted), max))
        self._history = lru_cache(maxsize=256)(self._history_of)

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
        edge = bisect_right(self._edges, address) - 1
        if edge < 0:
            return None
        held, outlasting = self._history(self._edges[edge])
        last = index = bisect_right(held, time, key=lambda allocation: allocation.time) - 1
        live = []
        while index >= 0 and not outlasting[index].freed_by(time):
            if held[index].live_at(time):
                live.append(held[index])
            index -= 1
        return min(live, key=lambda allocation: allocation.size, default=outlasting[last] if last >= 0 else None)

    def live_at(self, time: int) -> list[Allocation]:
        return [allocation for allocation in self._sorted if allocation.live_at(time)]

    @cached_property
    def _edges(self) -> list[int]:
        """All addresses between two of these have had the same holders."""
        return sorted({*self._starts, *(allocation.end for allocation in self._sorted)})

    def _history_of(self, address: int) -> tuple[list[Allocation], list[Allocation]]:
        """Its holders in order of time, and up to each the one freed last: a loop may reuse an address without end."""
        held = sorted(self.overlapping(address, address + 1), key=lambda allocation: allocation.time)
        return held, list(accumulate(held, lambda *both: max(both, key=lambda one: one.freed_time or float("inf"))))
