"""Decides when a kernel starts, so that a missing wait between streams really fails.

Hardware may run queues in any order, and a program gets the order least kind to it. A kernel is held until the
program waits for one. Then the queue that was given a kernel last goes first, with a head start.
"""

import itertools
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpudiag.virtual.aql import AqlQueue

# A program may watch for a kernel's stores, and never ask for a signal. So a hold also ends with time.
_QUIET_SECONDS, _LONGEST_HOLD = 0.25, 2.0
_HEAD_START = 0.5  # of CPU time; it ends because a kernel may be waiting for another queue's


class Pacer:
    """Turns the compute queues of one process."""

    def __init__(self, holds_kernels: bool) -> None:
        self._holds_kernels = holds_kernels
        self._queues: list[AqlQueue] = []  # the one that last got a kernel comes first
        self._seen: dict[AqlQueue, int] = {}
        self._awaited: dict[AqlQueue, int] = {}  # the last packet of each that has a completion signal
        self._held: set[AqlQueue] = set()
        self._moving: list[AqlQueue] = []  # those that have got somewhere in this round
        self._idle_at = self._hold_ends = 0.0
        self._lead_ends: float | None = None

    def add(self, queue: "AqlQueue") -> None:
        self._queues.insert(0, queue)
        self._seen[queue], self._awaited[queue] = 0, -1

    def remove(self, queue: "AqlQueue") -> None:
        self._queues.remove(queue)
        self._held.discard(queue)
        del self._seen[queue], self._awaited[queue]

    def code_changed(self) -> None:
        for queue in self._queues:
            queue.forget_kernels()

    def advance(self) -> bool:
        """Gives every queue a turn, and says whether any got anywhere."""
        if self._holds_kernels:
            self._observe()
        self._moving.clear()
        for queue in self._queues:
            if queue.advance():
                self._moving.append(queue)
        return bool(self._moving)

    def may_start(self, queue: "AqlQueue") -> bool:
        """Asked by a queue, at each turn, while a kernel is at its head."""
        self._held.add(queue)
        awaited = any(self._awaited[other] >= other.index for other in self._held)
        if not awaited and time.monotonic() < self._hold_ends:
            return False
        if self._lead_ends is None:
            self._lead_ends = time.thread_time() + _HEAD_START
        ahead = self._queues[: self._queues.index(queue)]
        if time.thread_time() < self._lead_ends and any(
            other in self._held or other in self._moving for other in ahead
        ):
            return False
        self._held.remove(queue)
        return True

    def _observe(self) -> None:
        now = time.monotonic()
        if all(queue.index >= self._seen[queue] for queue in self._queues):
            self._idle_at, self._hold_ends, self._lead_ends = now, now + _QUIET_SECONDS, None
        for queue in self._queues[::-1]:
            rung = range(max(self._seen[queue], queue.index), queue.end)
            if rung and (fresh := list(itertools.takewhile(queue.is_valid, rung))):
                self._seen[queue] = fresh[-1] + 1
                self._awaited[queue] = max(filter(queue.is_awaited, fresh), default=self._awaited[queue])
                if now < self._hold_ends:
                    self._hold_ends = min(now + _QUIET_SECONDS, self._idle_at + _LONGEST_HOLD)
                if any(map(queue.is_dispatch, fresh)):
                    self._queues.remove(queue)
                    self._queues.insert(0, queue)
