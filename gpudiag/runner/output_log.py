"""The capture's copy of the workload's output."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

HEAD_BYTES = TAIL_BYTES = 2 << 20
_LEFT_OUT = b"\n[gpudiag: the middle of the output is left out]\n"
_GATHERING_SECONDS = 0.5


class OutputLog:
    """The start and the end of the output. A full disk ends the copy, never the workload."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("w+b", buffering=0)
        self._lock = threading.Lock()
        self._gathered = bytearray()
        self._due = 0.0

    def add(self, data: bytes) -> None:
        """Past the start, output is gathered first, so that a flood does not go through the disk: call it often."""
        with self._lock:
            self._gathered += data
            del self._gathered[: -2 * TAIL_BYTES - 1]  # still too long, so the gap will be cut out and marked
            if self._gathered and time.monotonic() >= self._due:
                self._write()

    def close(self) -> None:
        self._write()
        self._file.close()

    def _write(self) -> None:
        gathered, self._gathered = self._gathered, bytearray()
        with suppress(OSError):
            self._file.write(gathered)
            if (size := self._file.tell()) >= HEAD_BYTES:
                self._due = time.monotonic() + _GATHERING_SECONDS
            if size > HEAD_BYTES + 2 * TAIL_BYTES:
                tail = os.pread(self._file.fileno(), TAIL_BYTES, size - TAIL_BYTES)
                self._file.seek(HEAD_BYTES)
                self._file.write(_LEFT_OUT + tail)
                self._file.truncate()
