"""Finds and ends the processes of one run."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

GRACE_SECONDS = 3.0


def end_tree(root: int | None, capture: Path) -> None:
    """SIGTERM, then SIGKILL for what is left. `root` is None once it has been waited for."""
    known: set[int] = set() if root is None else {root}
    for number, patience in ((signal.SIGTERM, GRACE_SECONDS), (signal.SIGKILL, 1.0)):
        signalled: set[int] = set()
        deadline = time.monotonic() + patience
        while (known := _members(known, capture)) and time.monotonic() < deadline:
            for pid in known - signalled:
                with suppress(OSError):
                    os.kill(pid, number)
            signalled |= known
            time.sleep(0.02)


def _members(known: set[int], capture: Path) -> set[int]:
    """The living descendants of `known`, and orphans, which still carry this run's GPUDIAG_OUTPUT."""
    marker = b"\0GPUDIAG_OUTPUT=" + os.fsencode(capture.absolute()) + b"\0"
    parents, members = {}, set()
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            state, parent, _ = (entry / "stat").read_bytes().rpartition(b")")[2].split(maxsplit=2)
            pid = int(entry.name)
            if state != b"Z" and pid != os.getpid():
                parents[pid] = int(parent)
                if pid in known or marker in b"\0" + (entry / "environ").read_bytes():
                    members.add(pid)
    while children := {pid for pid, parent in parents.items() if parent in members} - members:
        members |= children
    return members
