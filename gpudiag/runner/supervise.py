"""Waits for a workload, and ends it on a timeout, a cancellation, or Ctrl-C during a hang."""

import signal
import subprocess
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpudiag.capture.progress import STALL_NANOSECONDS
from gpudiag.capture.run import Outcome
from gpudiag.runner.output import Streams
from gpudiag.runner.process_tree import end_tree
from gpudiag.runner.signals import Signals
from gpudiag.runner.watch import Watch

TICK_SECONDS = 0.1
# Older runtimes abort at a GPU error, and the verdict then comes at the end anyway.
ERROR_PATIENCE_SECONDS = 1.0
# A program that catches Ctrl-C to save its state is left alone unless the GPU has stood still this long.
HUNG_NANOSECONDS = 5 * STALL_NANOSECONDS
# How long after Ctrl-C an exit, or a hang, still counts as its answer.
INTERRUPTION_SECONDS = 15.0


class Supervisor:
    """`signals` is given where the workload shares our terminal and our signals."""

    def __init__(
        self,
        workload: subprocess.Popen[bytes],
        directory: Path,
        streams: Streams,
        signals: Signals | None,
        on_error: Callable[[], None],
    ) -> None:
        self._workload, self._directory, self._streams, self._on_error = workload, directory, streams, on_error
        self._signals, self._watch = signals, Watch(directory)
        self.stop_time = 0  # as in Run
        self._interruptions: list[float] = []
        self._error_due: float | None = None

    def wait(self, timeout: float | None, cancel: threading.Event | None) -> Outcome:
        deadline = time.monotonic() + (timeout or float("inf"))
        try:
            while self._workload.poll() is None:
                if time.monotonic() >= deadline:
                    self._look_twice()
                    return self._end("timeout")
                if (cancel and cancel.is_set()) or self._stuck_after_interruption():
                    return self._end("interrupted")
                self._tick()
                self._announce_error()
        except BaseException:
            self._end("interrupted")
            raise
        return self._end("interrupted") if self._recent_interruptions() and self._workload.returncode else "exited"

    def _tick(self) -> None:
        if not self._signals:
            with suppress(subprocess.TimeoutExpired):
                self._workload.wait(TICK_SECONDS)
            return
        waiting_since = time.monotonic_ns()  # the workload may get a signal before we do
        received = self._signals.forward_next(self._workload, TICK_SECONDS)
        if received in (signal.SIGINT, signal.SIGTERM):
            if not self._recent_interruptions():
                self.stop_time = waiting_since
            self._interruptions.append(time.monotonic())
        elif received in (signal.SIGWINCH, signal.SIGCONT):
            for relay in self._streams.relays:
                relay.copy_window_size()
            self._workload.send_signal(signal.SIGWINCH)  # it may have asked before the size was copied

    def _announce_error(self) -> None:
        if self._error_due is None:
            self._watch.look()
            self._error_due = time.monotonic() + ERROR_PATIENCE_SECONDS if self._watch.saw_error else None
        elif time.monotonic() >= self._error_due and self._workload.poll() is None:
            self._error_due = float("inf")
            try:
                self._on_error()
            except Exception:  # a flaw in the analysis must not end the job
                with suppress(OSError):
                    traceback.print_exc()

    def _recent_interruptions(self) -> int:
        return sum(time.monotonic() - when < INTERRUPTION_SECONDS for when in self._interruptions)

    def _stuck_after_interruption(self) -> bool:
        """Python cannot run its handler while it waits for the GPU."""
        if not (count := self._recent_interruptions()):
            return False
        return max(self._watch.stalls(), default=0) >= (HUNG_NANOSECONDS if count == 1 else STALL_NANOSECONDS)

    def _look_twice(self) -> None:
        """Work that is pending at the deadline gets long enough to show whether it moves."""
        before = -1
        while self._workload.poll() is None and before < (stall := max(self._watch.stalls(), default=-1)):
            if stall >= STALL_NANOSECONDS:
                return
            before = stall
            time.sleep(3 * TICK_SECONDS)

    def _end(self, outcome: Outcome) -> Outcome:
        if not self._recent_interruptions():
            self.stop_time = time.monotonic_ns()
        end_tree(self._workload.pid if self._workload.poll() is None else None, self._directory)
        with suppress(subprocess.TimeoutExpired):  # a process stuck in the driver ignores even SIGKILL
            self._workload.wait(1)
        return outcome
