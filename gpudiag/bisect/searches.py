"""Searches over a monotonic test. A test takes several cases at once, so that they can run side by side."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Test = Callable[[list[Item]], list[bool]]


def first_true(size: int, holds: Test[int], guess: int = 0, width: int = 1) -> int:
    """The least index at which the test holds, or `size`. Tests grow with the logarithm of the guess's error."""
    low, high = 0, size
    while low < high:
        probes = sorted(_probes(low, high, guess, width))
        for probe, result in zip(probes, holds(probes), strict=True):
            if result:
                high = probe
                break
            low = probe + 1
    return low


def _probes(low: int, high: int, guess: int, width: int) -> list[int]:
    """The next index to test, then those that would follow on either answer."""
    probes: list[int] = []
    spans = deque([(low, high)])
    while spans and len(probes) < width:
        low, high = spans.popleft()
        if low >= high:
            continue
        middle = (low + high) // 2
        if guess < low:
            probe = min(2 * low - guess - 1, middle)
        elif guess >= high:
            probe = max(2 * high - guess - 1, middle)
        else:
            probe = guess
        probes.append(probe)
        spans += [(low, probe), (probe + 1, high)]
    return probes


def minimal(items: Sequence[Item], holds: Test[list[Item]], width: int = 1, limit: int = 0) -> list[Item] | None:
    """A subset for which the test holds, as it must for all the items. Put the likeliest first.

    The shortest prefix that suffices ends in an item that is needed; the rest lie before it. None if that takes more
    than `limit` items.
    """
    chosen: list[Item] = []
    size = len(items)
    while size := first_true(size, lambda sizes: holds([[*chosen, *items[:size]] for size in sizes]), width=width):
        size -= 1
        chosen.append(items[size])
        if limit and len(chosen) > limit:
            return None
    return chosen[::-1]
