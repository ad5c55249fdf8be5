"""One recorded pytest process, as its parent sees it."""

import os
import select
import shutil
import signal
import socket
import tempfile
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import pytest

from gpudiag.capture.directory import PROCESS_SUFFIX, Capture
from gpudiag.capture.process import Process
from gpudiag.capture.progress import busy_queues, unfinished_queues
from gpudiag.errors import CaptureError
from gpudiag.pytest_plugin import CHANNEL_VARIABLE
from gpudiag.pytest_plugin.command import pytest_command
from gpudiag.pytest_plugin.on_virtual_gpu import outer_variables
from gpudiag.runner.record import Recording, RunOptions, record

_TICK = 0.05
_LAST_WORDS = 1 << 16
# After a GPU error a runtime aborts, returns errors, or never returns.
_ERROR_PATIENCE_SECONDS = 5.0
_EXIT_PATIENCE_SECONDS = 60.0
_IDLE_SECONDS, _DRAIN_SECONDS = 0.5, 30.0

Message = tuple[Any, ...]


class Child:
    def __init__(self, config: pytest.Config, place: Path, basetemp: Path | None) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=place))
        self.timed_out = False
        self._pid, self._record_file = 0, Path()
        self._outputs: list[int] = []
        self._cancel = threading.Event()
        self._connection: Connection | None = None
        worker = {
            name: value for name, value in getattr(config, "workerinput", {}).items() if type(value) in (str, int)
        }
        with tempfile.TemporaryDirectory(prefix="gpudiag-") as folder, socket.socket(socket.AF_UNIX) as listener:
            descriptor = os.open(folder, os.O_PATH)  # the folder's own name may not fit in a socket address
            try:
                listener.bind(channel := f"/proc/{os.getpid()}/fd/{descriptor}/socket")
                listener.listen()
                self._recording = self._start(config, channel)
                if self._wait_for(listener.fileno(), float("inf")):
                    self._socket = listener.accept()[0]
                    self._pid = int.from_bytes(
                        self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4), "little"
                    )
                    self._connection = Connection(self._socket.dup().detach())
            except BaseException:
                self._cancel.set()
                raise
            finally:
                os.close(descriptor)
        self.send({"basetemp": basetemp, "worker": worker})

    def send(self, message: object) -> None:
        if self._connection:
            with suppress(OSError):
                self._connection.send(message)

    def receive(self, deadline: float = float("inf")) -> Message | None:
        """None once the child has died, has run out of time, or is stuck after a GPU error."""
        while self._connection and self._wait_for(self._connection.fileno(), deadline):
            try:
                message: Message = self._connection.recv()
            except (EOFError, OSError):
                break
            if message != ("output",):
                return message
            self._outputs = socket.recv_fds(self._socket, 1, 2)[1]
        return None

    def process(self) -> Process | None:
        """Its records as they stand; None until it has started a GPU runtime."""
        if not self._record_file.name:
            self._record_file = next(self.directory.glob(f"{self._pid}-*{PROCESS_SUFFIX}"), Path())
        with suppress(CaptureError, OSError):
            return Process(self._record_file) if self._record_file.name else None
        return None

    @property
    def is_poisoned(self) -> bool:
        return bool((process := self.process()) and process.header.errors)

    def drain(self) -> None:
        """After the last test, gives the kernels that nobody waited for the time to fail."""
        start = idle_since = time.monotonic()
        while (process := self.process()) and not process.header.errors and not self._recording.done():
            now = time.monotonic()
            idle_since = now if busy_queues(process) else idle_since
            if not unfinished_queues(process) or now - idle_since > _IDLE_SECONDS or now - start > _DRAIN_SECONDS:
                return
            time.sleep(_TICK)

    def interrupt(self) -> None:
        """It has a session of its own, so the terminal's Ctrl-C did not reach it."""
        if self._pid and not self._recording.done():
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGINT)
            wait([self._recording], _ERROR_PATIENCE_SECONDS)
        self._cancel.set()

    def end(self, failed: bool) -> Capture:
        """A poisoned child gets only a moment to tear its fixtures down."""
        self.send(failed)
        try:
            wait([self._recording], _ERROR_PATIENCE_SECONDS if self.is_poisoned else _EXIT_PATIENCE_SECONDS)
        finally:
            self._cancel.set()
            if self._connection:
                self._connection.close()
                self._socket.close()
        return self._recording.result().capture

    def last_words(self) -> list[str]:
        """What pytest had caught of stdout and stderr, and not yet reported. Call it once, after `end`."""
        texts = []
        for descriptor in self._outputs:
            size = os.fstat(descriptor).st_size
            with suppress(OSError):  # it is no file where capturing is turned off altogether
                texts.append(os.pread(descriptor, _LAST_WORDS, max(size - _LAST_WORDS, 0)).decode(errors="replace"))
            os.close(descriptor)
        self._outputs = []
        return texts

    def discard(self) -> None:
        self.last_words()
        shutil.rmtree(self.directory, ignore_errors=True)

    def _start(self, config: pytest.Config, channel: str) -> Future[Recording]:
        arguments = list(map(str, config.invocation_params.args))
        end = arguments.index("--") if "--" in arguments else len(arguments)
        arguments[end:end] = ["--capture=fd"] * config.pluginmanager.has_plugin("capture")
        arguments[end:end] = ["--cov-append"] * bool(config.getoption("cov_source", None))  # the parent reports it
        options = RunOptions(
            output=self.directory,
            virtual=config.option.gpudiag_virtual,
            variables={**outer_variables(), CHANNEL_VARIABLE: channel},
            directory=config.invocation_params.dir,
            quiet=True,
            core_dumps=False,
        )
        pool = ThreadPoolExecutor(1)
        recording = pool.submit(record, [*pytest_command(config), *arguments], options, cancel=self._cancel)
        pool.shutdown(wait=False)
        return recording

    def _wait_for(self, descriptor: int, deadline: float) -> bool:
        poller, patience = select.poll(), float("inf")
        poller.register(descriptor, select.POLLIN)
        while not poller.poll(_TICK * 1000):
            if self._recording.done():
                return bool(poller.poll(0))
            if patience == float("inf") and self.is_poisoned:
                patience = time.monotonic() + _ERROR_PATIENCE_SECONDS
            if time.monotonic() > min(deadline, patience):
                self.timed_out = deadline < patience
                self._cancel.set()
                return False
        return True
