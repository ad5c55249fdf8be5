"""Under `gpudiag run`, a program meets what it would meet without it."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest

from gpudiag.capture.store import open_capture
from gpudiag.runner.output import HEAD_BYTES, TAIL_BYTES
from tests.support.binaries import needs
from tests.support.running import GPUDIAG, gpudiag, verdict_of

PIPES = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture
def wrap(tmp_path):
    return lambda *command: [*GPUDIAG, "run", "-o", str(tmp_path / "capture"), *command]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_alive(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and ") Z " not in stat.read_text()


class Terminal:
    def __init__(self, command):
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 33, 111, 0, 0))
        self.process = subprocess.Popen(command, pass_fds=[slave], preexec_fn=lambda: os.login_tty(slave))
        os.close(slave)
        self.shown = b""

    def wait_for(self, text):
        def seen():
            if text not in self.shown and select.select([self.master], [], [], 0.1)[0]:
                self.shown += os.read(self.master, 4096)
            return text in self.shown

        until(seen)


def test_streams_descriptors_and_status_pass_through(wrap, tmp_path):
    reader, writer = os.pipe()
    script = f"cat; printf '\\377\\r\\n'; echo complaint >&2; echo handed >/dev/fd/{writer}; exit 7"
    result = subprocess.run(wrap("sh", "-c", script), input=b"given\n", capture_output=True, pass_fds=[writer])
    assert (result.returncode, result.stdout, os.read(reader, 99)) == (7, b"given\n\xff\r\n", b"handed\n")
    assert result.stderr.startswith(b"complaint\n") and "complaint" in open_capture(tmp_path / "capture").output


def test_only_the_probes_variables_are_added(wrap):
    shown = subprocess.run(wrap("env"), env={"PATH": os.environ["PATH"]}, **PIPES).stdout
    names = {line.partition("=")[0] for line in shown.splitlines()} - {"CUDA_INJECTION64_PATH"}
    assert names == {
        "PATH",
        "GPUDIAG_OUTPUT",
        "LD_PRELOAD",
        "HSA_TOOLS_LIB",
        "ASAN_OPTIONS",
        "HSA_TOOLS_ROCPROFILER_V1_TOOLS",
    }


def test_no_signal_is_left_blocked_or_ignored(wrap):
    command = ["grep", "^Sig[BI]", "/proc/self/status"]
    assert subprocess.run(wrap(*command), **PIPES).stdout == subprocess.run(command, **PIPES).stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP])
def test_signals_are_forwarded(wrap, number):
    script = f"trap 'echo caught; exit 0' {number.value}; echo ready; while :; do sleep 0.05; done"
    with subprocess.Popen(wrap("sh", "-c", script), **PIPES) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert (process.communicate(timeout=30)[0], process.returncode) == ("caught\n", 0)


def test_a_reader_that_leaves_gives_the_program_its_sigpipe(wrap):
    with subprocess.Popen(wrap("yes"), **PIPES) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(30) == 128 + signal.SIGPIPE


def test_an_orphan_neither_holds_it_up_nor_loses_its_output(wrap, tmp_path):
    script = "(while [ ! -e go ]; do sleep 0.05; done; echo late) &"
    with (tmp_path / "out").open("w") as out:
        subprocess.run(wrap("sh", "-c", script), stdout=out, stderr=out, cwd=tmp_path, timeout=30, check=True)
    (tmp_path / "go").touch()
    until(lambda: "late" in (tmp_path / "out").read_text())


def test_a_timeout_ends_the_whole_tree(wrap):
    script = "(setsid sleep 600 & echo $!); env -i sleep 600 & echo $!; wait"
    result = subprocess.run(wrap("--timeout", "1", "sh", "-c", script), timeout=60, **PIPES)
    assert result.returncode == 124 and [is_alive(pid) for pid in result.stdout.split()] == [False, False]


def test_the_copy_of_the_output_is_bounded(tmp_path):
    result = gpudiag("run", "-o", tmp_path, "seq", "3000000", status=0)
    kept = open_capture(tmp_path).output
    assert result.stdout.count("\n") == 3000000 and len(kept) <= HEAD_BYTES + 2 * TAIL_BYTES
    assert kept.startswith("1\n2\n") and kept.endswith("\n3000000\n") and "left out" in kept


def test_a_terminal_stays_a_terminal(wrap):
    script = """if True:
        import os, signal, sys, time, tty
        signal.signal(signal.SIGINT, lambda *_: print("interrupted"))
        print([os.isatty(n) for n in range(3)], *os.get_terminal_size())
        print("name:", input())
        tty.setcbreak(1)
        time.sleep(0.5)
        print("press")
        print("key:", sys.stdin.read(1))
    """
    terminal = Terminal(wrap(sys.executable, "-c", script))
    terminal.wait_for(b"[True, True, True] 111 33\r\n")
    os.write(terminal.master, b"\x03")
    terminal.wait_for(b"interrupted")
    os.write(terminal.master, b"Ada\n")
    terminal.wait_for(b"name: Ada\r\npress")
    os.write(terminal.master, b"q")
    terminal.wait_for(b"key: q")
    assert terminal.process.wait(30) == 0 and terminal.shown.count(b"interrupted") == 1


@pytest.mark.slow
def test_ctrl_c_ends_a_hung_python_program(wrap, tmp_path):
    terminal = Terminal(wrap("--virtual", "gfx90a", sys.executable, "-m", "gpudiag.samples.endless_loop"))
    until(lambda: list(tmp_path.glob("capture/*.rec")) and open_capture(tmp_path / "capture").processes)
    until(lambda: open_capture(tmp_path / "capture").processes[0].header.dispatches == 2)
    os.write(terminal.master, b"\x03")
    terminal.wait_for(b"strided_increment")
    assert terminal.process.wait(30) > 128 and verdict_of(tmp_path / "capture")["kind"] == "hang"


def test_the_verdict_comes_at_the_first_error_of_a_job_that_goes_on(wrap):
    script = '"$0" -m gpudiag.samples.too_much_lds; sleep 600'
    with subprocess.Popen(wrap("--virtual", "gfx90a", "sh", "-c", script, sys.executable), **PIPES) as process:
        told = "".join(iter(process.stderr.readline, "gpudiag: the program is still running.\n"))
        process.terminate()
        assert "histogram" in told and "the verdict stands" in process.communicate(timeout=30)[1]


@needs("unshare")
def test_as_pid_1_it_reaps_orphans_and_hears_signals(wrap):
    script = "(sleep 0.01 &); sleep 1; ! grep -l ') Z ' /proc/[0-9]*/stat && trap 'exit 9' TERM && kill 1 && sleep 1"
    unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("needs PID namespaces")
    assert subprocess.run([*unshare, *wrap("sh", "-c", script)], timeout=60, **PIPES).returncode == 9
