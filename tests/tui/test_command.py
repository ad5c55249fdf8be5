"""`gpudiag tui` on a real terminal."""

import os
import signal
import sys
from contextlib import suppress

import pytest

from benchmarks.tui import Terminal, make_capture
from tests.support import crashes
from tests.support.running import GPUDIAG, gpudiag


def status_of(terminal):
    with suppress(OSError):  # the terminal closes
        terminal.until("\0never\0")
    return terminal.process.wait(30)


def test_it_opens_a_long_capture_and_quits(tmp_path):
    total = make_capture(tmp_path / "capture", 5000)
    terminal = Terminal(*GPUDIAG, "tui", tmp_path / "capture")
    terminal.until("work-group size")
    terminal.press("k", f"dispatch {total - 1:,} ")
    terminal.press("q", rest=0)
    assert status_of(terminal) == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, None])
def test_a_signal_or_a_lost_terminal_leaves_no_workload_behind(tmp_path, number):
    script = "import os, sys, time; open(sys.argv[1], 'w').write(str(os.getpid())); print('UP' * 2); time.sleep(600)"
    terminal = Terminal(
        *GPUDIAG, "tui", "-o", tmp_path / "capture", "--", sys.executable, "-uc", script, tmp_path / "pid"
    )
    terminal.until("UPUP")
    if number:
        terminal.process.send_signal(number)
        status_of(terminal)
    else:
        os.close(terminal.near)
        assert terminal.process.wait(30) == 128 + signal.SIGHUP
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_a_command_that_cannot_start_is_one_line(tmp_path):
    terminal = Terminal(*GPUDIAG, "tui", "-o", tmp_path / "capture", "--", "no-such-program")
    terminal.until("gpudiag: no-such-program: command not found")
    assert status_of(terminal) == 125


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        ([crashes.BINARY], 2, "needs a terminal"),
        (["python", "train.py"], 2, "or -- and a command"),
        (["--virtual", "gfx90a", crashes.BINARY], 2, "go with a command"),
        (["missing"], 125, "missing does not exist"),
        ([__file__], 125, "not a GPU binary"),
    ],
)
def test_mistakes(arguments, status, text):
    assert text in gpudiag("tui", *arguments, status=status).stderr
