"""Decides when a kernel starts, so that a missing wait between streams really fails.

Hardware may run queues in any order. A program that has several gets the order least kind to it: a kernel is
held until the program could notice, and then the one that was submitted last starts first.
"""

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpudiag.virtual.aql import AqlQueue

_LONGEST_HOLD = 0.25  # a program may watch for a kernel's stores, and never ask for a signal


class Pacer:
    """Paces the compute queues of one process."""

    def __init__(self) -> None:
        self.queues: list[AqlQueue] = []
        self._seen: dict[AqlQueue, int] = {}
        self._awaited: dict[AqlQueue, int] = {}  # the last packet of each that has a completion signal
        self._last_submitted = 0.0
        self._idle_at = 0.0
        self.holding = False

    def add(self, queue: "AqlQueue") -> None:
        self.queues.insert(0, queue)
        self._seen[queue], self._awaited[queue] = 0, -1

    def remove(self, queue: "AqlQueue") -> None:
        self.queues.remove(queue)
        del self._seen[queue], self._awaited[queue]

    def code_changed(self) -> None:
        for queue in self.queues:
            queue.forget_kernels()

    def _observe(self, now: float) -> None:
        """Notes new packets, and keeps `queues` in the order in which they last got a kernel, latest first."""
        if all(queue.index >= self._seen[queue] for queue in self.queues):
            self._idle_at = now
        for queue in self.queues[::-1]:
            fresh = range(max(self._seen[queue], queue.index), queue.end)
            if not fresh:
                continue
            self._seen[queue], self._last_submitted = fresh.stop, now
            self._awaited[queue] = max(filter(queue.is_awaited, fresh), default=self._awaited[queue])
            if any(map(queue.is_dispatch, fresh)):
                self.queues.remove(queue)
                self.queues.insert(0, queue)

    def advance(self, paced: bool) -> bool:
        """Gives every queue a turn, and says whether any got anywhere."""
        if paced:
            now = time.monotonic()
            self._observe(now)
            awaited = any(index >= queue.index for queue, index in self._awaited.items())
            self.holding = not awaited and now - self._idle_at < _LONGEST_HOLD
        return any([queue.advance() for queue in self.queues])  # noqa: C419
