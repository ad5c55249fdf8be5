"""Hands the signals that gpudiag receives to the workload."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
}
_AWAITED = FORWARDED | {signal.SIGCHLD, signal.SIGWINCH}
_FROM_THE_KERNEL = 0x80  # SI_KERNEL


@contextmanager
def signals_held() -> Iterator[set[int]]:
    """Yields the mask that the workload should start with. Blocked signals also reach PID 1."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        yield {int(number) for number in mask}
    finally:
        while signal.sigtimedwait(_AWAITED, 0):  # these were meant for the workload
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def forward_next(workload: subprocess.Popen[bytes], seconds: float) -> int | None:
    """Waits for a signal, passes it on, and returns it."""
    received = signal.sigtimedwait(_AWAITED, seconds)
    if os.getpid() == 1:
        _reap_orphans(workload)
    if not received:
        return None
    # The terminal sends its own to the whole process group; a hang-up goes to the session leader alone.
    from_terminal = received.si_code == _FROM_THE_KERNEL and not (received.si_signo == signal.SIGHUP and _leads())
    if received.si_signo in FORWARDED and not from_terminal:
        workload.send_signal(received.si_signo)
    return received.si_signo


def _leads() -> bool:
    return os.getsid(0) == os.getpid()


def _reap_orphans(workload: subprocess.Popen[bytes]) -> None:
    with suppress(ChildProcessError):
        while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and ended.si_pid != workload.pid:
            os.waitpid(ended.si_pid, 0)
