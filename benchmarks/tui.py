"""The interface on 10 million dispatches, driven through a real terminal: `python -m benchmarks.tui [COUNT]`."""

import fcntl
import os
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import GPUDIAG, show
from gpudiag.capture.events import Gpu, Identity, KernelSymbol, QueueError
from gpudiag.capture.layout import BLOCK_HEADER, BLOCK_SIZE, DISPATCH
from gpudiag.capture.records import Allocation, Dispatch, Header, Queue
from gpudiag.capture.run import Run
from gpudiag.capture.store import create_capture
from gpudiag.capture.writer import process_bytes

CODE = Path(__file__).parent.parent / "tests/codeobject/data/v5_hip_gfx90a_g.hsaco"
KERNELS = ("_ZN3ops9block_sumIfLi256EEEvPKT_PS1_m", "_ZN3ops9block_sumIdLi64EEEvPKT_PS1_m")
HEAP, BUFFERS, IN_A_BLOCK = 0x7F00_0000_0000, 10_000, 512
EMPTY_APP = (
    "from textual.app import App\nfrom textual.widgets import Static\n"
    "class Empty(App):\n def compose(self): yield Static('ready')\nEmpty().run()"
)


def make_capture(directory: Path, count: int) -> int:
    """One block of dispatches, repeated with rising numbers. The last one is refused; returns its number."""
    total = count // IN_A_BLOCK * IN_A_BLOCK + IN_A_BLOCK + 1
    create_capture(Run(command=["./train"], outcome="exited", status=-6), directory)
    (directory / "code").mkdir()
    (directory / "code/0000000000000001.hsaco").write_bytes(CODE.read_bytes())

    def launch(number: int, size: int = 64) -> tuple[Dispatch, bytes]:
        shape = {"grid": (1 << 20, 1, 1), "workgroup": (size, 1, 1)}
        dispatch = Dispatch(number, number, number, 1 + number % 2, number, queue=1, **shape)
        return dispatch, struct.pack("<3Q", HEAP + (number % 64 << 20), HEAP + (100 << 20), 1 << 20)

    events = [
        Identity(),
        Gpu(index=0, target="gfx90a"),
        QueueError(time=total, queue=1, status=0x1001, dispatches=total),
    ]
    events += [KernelSymbol(id=id, name=name, code="0000000000000001") for id, name in enumerate(KERNELS, 1)]
    queues = [Queue(1, latest=total, finished=total - 100, size=4096)]
    buffers = [Allocation(index + 1, HEAP + (index << 20), 1 << 20, gpu=0) for index in range(BUFFERS)]
    header = Header(dispatches=total, errors=1, pid=1)
    pattern = process_bytes(header, dispatches=map(launch, range(1, IN_A_BLOCK + 1)))[BLOCK_SIZE:]
    blocks = np.tile(np.frombuffer(pattern, np.uint8), (256, 1))
    counters = np.ndarray((256, IN_A_BLOCK, 3), "<u8", blocks, BLOCK_HEADER.size, (BLOCK_SIZE, DISPATCH.size, 8))
    with (directory / "1.rec").open("wb") as file:
        file.write(process_bytes(header, events, queues, [launch(total, 2048)], buffers))
        for first in range(1, total, 256 * IN_A_BLOCK):
            counters[:] = (first + np.arange(256 * IN_A_BLOCK)).reshape(256, IN_A_BLOCK, 1)
            file.write(blocks[: (total - first) // IN_A_BLOCK])
    return total


class Terminal:
    def __init__(self, *command: object) -> None:
        self.near, far = os.openpty()
        fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
        variables = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        variables |= {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
        self.seen, self._since = b"", time.perf_counter()
        self.process = subprocess.Popen(list(map(str, command)), stdin=far, stdout=far, stderr=far, env=variables)
        os.close(far)

    def until(self, *signs: str) -> float:
        """Seconds from the last key, or from the start, until one of these is drawn."""
        while not any(sign.encode() in self.seen for sign in signs):
            if not select.select([self.near], [], [], 60)[0]:
                self.process.kill()
                raise TimeoutError(f"never drawn: {signs}")
            self.seen += os.read(self.near, 1 << 20)
        return time.perf_counter() - self._since

    def press(self, keys: str, *signs: str, rest: float = 0.08) -> float:
        self.seen, self._since = b"", time.perf_counter()
        os.write(self.near, keys.encode())
        seconds = self.until(*signs) if signs else 0.0
        while select.select([self.near], [], [], rest)[0] and time.perf_counter() - self._since < seconds + 2 * rest:
            self.seen += os.read(self.near, 1 << 20)
        return seconds

    def close(self) -> float:
        """The peak resident megabytes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        self.process.kill()
        self.process.wait()
        os.close(self.near)
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def first_screen(sign: str, *command: object) -> float:
    times = []
    for _ in range(5):
        terminal = Terminal(*command)
        times.append(terminal.until(sign))
        terminal.close()
    return statistics.median(times)


def show_keys(task: str, times: list[float]) -> None:
    median, worst = statistics.median(times) * 1000, max(times) * 1000
    show(task, f"{median:.0f} ms (worst of {len(times)}: {worst:.0f} ms)", "", "50 ms", median <= 50)


def explore(capture: Path, total: int) -> None:
    terminal = Terminal(GPUDIAG, "tui", capture)
    terminal.until("work-group size")
    terminal.press("", rest=0.5)
    show_keys("a step up the list, until its launch is drawn", [
        terminal.press("k", f"dispatch {total - step:,} ") for step in range(1, 61)
    ])  # fmt: skip
    jumps = [("g", "dispatch 1 "), ("G", f"dispatch {total:,} ")] * 10
    show_keys("a jump to the first or last", [terminal.press(key, sign) for key, sign in jumps])
    views = [("2", "unsigned long"), ("3", "resources"), ("4", "s_load"), ("7", "1 cell"), ("9", "./train")]
    views.append(("1", "arguments"))
    first = [terminal.press(key, sign, rest=0.3) for key, sign in views]
    show("a view's first opening", f"{statistics.median(first) * 1000:.0f} ms (worst: {max(first) * 1000:.0f} ms)")
    show_keys("a change of view", [terminal.press(key, sign) for key, sign in views * 4])
    terminal.press("/double", rest=0.3)
    started, during = time.perf_counter(), []
    terminal.press("\r", rest=0.02)
    while b"match" not in terminal.seen:
        during.append(terminal.press("k", f"dispatch {total - len(during) - 1:,} ", "match", rest=0.02))
    show("a search, with keys pressed all the while", f"{time.perf_counter() - started:.1f} s")
    show_keys("a step during that search", during or [0.0])
    terminal.press("fstate:in-flight", rest=0.3)
    show("a filter by state", f"{terminal.press(chr(13), 'filter: state'):.1f} s")
    terminal.press("\x1b", rest=0.3)
    show("grouping by kernel", f"{terminal.press('z', 'of which'):.1f} s")
    terminal.press("e7", "1 cell", rest=0.3)
    show("the dispatches given an allocation", f"{terminal.press(chr(13), 'given allocation'):.1f} s")
    megabytes = terminal.close()
    show("peak memory, after all of these", f"{megabytes:.0f} MB", "", "300 MB", megabytes <= 300)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        capture = Path(folder, "capture")
        total = make_capture(capture, int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
        ours = first_screen("work-group size", GPUDIAG, "tui", capture)
        empty = first_screen("ready", sys.executable, "-c", EMPTY_APP)
        show(
            f"first screen, {total:,} dispatches",
            f"{ours:.2f} s",
            f"an empty Textual app: {empty:.2f} s",
            "1 s",
            ours <= 1,
        )
        explore(capture, total)


if __name__ == "__main__":
    main()
