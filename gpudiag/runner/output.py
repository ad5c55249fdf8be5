"""Passes the workload's stdout and stderr on unchanged, and keeps a bounded copy."""

import fcntl
import os
import select
import subprocess
import termios
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

HEAD_BYTES = TAIL_BYTES = 2 << 20
_CHUNK = 1 << 16
_LEFT_OUT = b"\n[gpudiag: the middle of the output is left out]\n"
_TICK = 0.1
# Whatever an orphan goes on writing, the workload itself left no more than a pipe's worth unread.
_MOST_CHUNKS_AFTER_EXIT = 32


class OutputLog:
    """The start and the end of the output. A full disk ends the copy, never the workload."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("w+b", buffering=0)
        self._lock = threading.Lock()

    def add(self, data: bytes) -> None:
        with self._lock, suppress(OSError):
            self._file.write(data)
            if (size := self._file.tell()) > HEAD_BYTES + 2 * TAIL_BYTES:
                tail = os.pread(self._file.fileno(), TAIL_BYTES, size - TAIL_BYTES)
                self._file.seek(HEAD_BYTES)
                self._file.write(_LEFT_OUT + tail)
                self._file.truncate()

    def close(self) -> None:
        self._file.close()


class Relay:
    """Stands between the workload and one of our descriptors, or None. For a terminal it is a terminal too.

    That terminal is only for output. The workload keeps the real one for input, Ctrl-C and job control.
    """

    def __init__(self, destination: int | None, log: OutputLog) -> None:
        self._destination, self._log = destination, log
        self._terminal = destination if destination is not None and os.isatty(destination) else None
        self._reader, self.writer = os.pipe() if self._terminal is None else os.openpty()
        if self._terminal is not None:
            termios.tcsetattr(self.writer, termios.TCSANOW, termios.tcgetattr(self._terminal))
            self._modes = termios.tcgetattr(self.writer)
            self.copy_window_size()
        self._ended_reader, self._ended_writer = os.pipe()
        self._thread = threading.Thread(target=self._pump, daemon=True)

    def start(self) -> None:
        """Call once the workload holds `writer`, or has failed to start."""
        os.close(self.writer)
        self._thread.start()

    def finish(self) -> None:
        os.close(self._ended_writer)
        self._thread.join()
        os.close(self._ended_reader)

    def copy_window_size(self) -> None:
        if self._terminal is not None:
            with suppress(OSError):
                fcntl.ioctl(self._reader, termios.TIOCSWINSZ, fcntl.ioctl(self._terminal, termios.TIOCGWINSZ, bytes(8)))

    def _pump(self) -> None:
        poller = select.poll()
        for descriptor in (self._reader, self._ended_reader):
            poller.register(descriptor, select.POLLIN)
        chunks_left = _MOST_CHUNKS_AFTER_EXIT
        # An error is the end of a terminal's output, or a reader that has gone: closing gives the workload its SIGPIPE.
        with suppress(OSError):
            while True:
                ready = dict(poller.poll(None if self._terminal is None else _TICK * 1000))
                self._copy_modes()
                chunks_left -= self._ended_reader in ready
                if self._ended_reader in ready and (self._reader not in ready or chunks_left < 0):
                    self._leave_to_orphans()
                    break
                if self._reader in ready:
                    if not (data := os.read(self._reader, _CHUNK)):
                        break
                    self._pass_on(data)
        os.close(self._reader)

    def _pass_on(self, data: bytes) -> None:
        if self._terminal is not None and self._modes[1] & termios.OPOST and self._modes[1] & termios.ONLCR:
            data = data.replace(b"\r\n", b"\n")  # the real terminal adds the carriage return again
        self._log.add(data)
        while self._destination is not None and data:
            try:
                data = data[os.write(self._destination, data) :]
            except BlockingIOError:
                select.select([], [self._destination], [])

    def _copy_modes(self) -> None:
        """curses sets the terminal's modes through stdout."""
        with suppress(termios.error):
            if self._terminal is not None and (modes := termios.tcgetattr(self._reader)) != self._modes:
                self._modes = modes
                termios.tcsetattr(self._terminal, termios.TCSADRAIN, modes)

    def _leave_to_orphans(self) -> None:
        """A process that outlives the workload still holds the other end, and must not die of SIGPIPE."""
        sink = subprocess.DEVNULL if self._destination is None else self._destination
        cat = subprocess.Popen(["cat"], stdin=self._reader, stdout=sink, stderr=subprocess.DEVNULL, process_group=0)
        threading.Thread(target=cat.wait, daemon=True).start()


class Streams:
    """The workload's stdout and stderr. Where ours are one file they share a relay, which keeps their order."""

    def __init__(self, log: Path, quiet: bool) -> None:
        self._log = OutputLog(log)
        destinations = [None] if quiet else [1] if os.path.sameopenfile(1, 2) else [1, 2]
        self.relays = [Relay(destination, self._log) for destination in destinations]
        self.stdout, self.stderr = self.relays[0].writer, self.relays[-1].writer

    def __enter__(self) -> Self:
        for relay in self.relays:
            relay.start()
        return self

    def __exit__(self, *_: object) -> None:
        for relay in self.relays:
            relay.finish()
        self._log.close()
