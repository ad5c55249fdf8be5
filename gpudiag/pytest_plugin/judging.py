"""The verdict on a part of a child's life, and the capture that is left of it."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gpudiag.analyzers.diagnosis import diagnose
from gpudiag.analyzers.logs.explain import explain_text
from gpudiag.analyzers.verdict import Verdict
from gpudiag.analyzers.wording import name_signal
from gpudiag.capture.directory import OUTPUT_FILE, Capture, write_whole
from gpudiag.capture.events import FailedCall
from gpudiag.capture.manifest import KEPT_VERDICT_FILE
from gpudiag.capture.store import save_run
from gpudiag.errors import GpudiagError
from gpudiag.report.causes import one_line
from gpudiag.report.suites import Case, keep_cases
from gpudiag.report.text import verdict_text
from gpudiag.text import listed, printable, printable_lines

CAPTURE_PROPERTY = "gpudiag.capture"
_OF_THE_CALLER = ("api-error", "out-of-memory", "no-code-for-gpu")
_LAST_LINES = 60


class Ending(NamedTuple):
    capture: Capture
    verdict: Verdict | None
    text: str  # what pytest caught of the last tests' output
    timed_out: bool


def verdict_since(directory: Path, time: int, text: str, is_running: bool = False) -> Verdict | None:
    """Calls that failed before `time`, and programs that ended before it, belong to tests that have passed.

    `text` is what the tests since then have printed. While the child `is_running`, it is a test that has failed.
    """
    try:
        capture = Capture(directory)
        capture.output = text if is_running else f"{text}\n{capture.output}"
        capture.processes = [
            p for p in capture.processes if p.header.start_time >= time or p.identity.parent == os.getpid()
        ]
        for process in capture.processes:
            process.failures = [one for one in process.failures if one.time >= time or not isinstance(one, FailedCall)]
        if is_running:
            if not any(process.failures for process in capture.processes):
                return None
            capture.run = replace(capture.run, status=1)
        verdict = diagnose(capture)
    except GpudiagError:
        return None
    # Libraries make calls that fail, and go on. One explains a test's failure only if that speaks of the GPU.
    if is_running and verdict.kind in _OF_THE_CALLER and not verdict.dispatch and not speaks_of_the_gpu(text, verdict):
        return None
    return verdict if verdict.failed or capture.run.cut_short else None


def speaks_of_the_gpu(text: str, verdict: Verdict) -> bool:
    return bool(verdict.status and verdict.status in text) or explain_text(text).failed


def tell(
    ending: Ending, case: Case, command: list[str], others: list[str], surfaced: str
) -> tuple[str, dict[str, str]]:
    """A test's failure text and its JUnit properties. `others` are other tests whose launches may be at fault."""
    verdict, run = ending.verdict, ending.capture.run
    if verdict:
        step, has_command, _ = verdict.next_step.partition(" -- ")
        verdict = replace(verdict, next_step=step + f" -- {shlex.join(command)}" * bool(has_command))
    path = Path(os.path.relpath(_keep_capture(ending._replace(verdict=verdict), case, command)))
    properties = {CAPTURE_PROPERTY: str(path)}
    if not verdict:
        status = run.status or 0
        how = f"was ended by {name_signal(-status)}" if status < 0 else f"exited with status {status}"
        first = "the test ran out of time" if ending.timed_out else f"the test's process {how}"
        output = printable_lines("\n".join(ending.capture.output.splitlines()[-_LAST_LINES:]))
        return f"gpudiag: {first}, and the GPU reported no failure\n\n{output}", properties
    notes = [f"The error came to light in {surfaced}, which was run again."] if surfaced else []
    if others:
        notes.append(f"The launch at fault may be one of {listed(others)}; running tests alone did not settle it.")
    verdict = replace(verdict, notes=notes + verdict.notes)
    properties |= {f"gpudiag.{name}": getattr(verdict, name) or "" for name in ("kind", "kernel", "confidence")}
    return f"{printable(one_line(verdict))}\n\n{verdict_text(verdict, path)}", properties


def _keep_capture(ending: Ending, case: Case, command: list[str]) -> Path:
    """Names it after the test, and makes it tell what the test's report tells. Its command runs that test alone."""
    capture, verdict, text, _ = ending
    directory = capture.directory
    with suppress(OSError, GpudiagError):
        capture.run.command = command
        save_run(directory, capture.run)
        with (directory / OUTPUT_FILE).open("a", errors="replace") as output:
            output.write(f"\n{text}\n")
        keep_cases(capture, {verdict.process.name if verdict and verdict.process else "": case})
        whole = verdict and diagnose(Capture(directory))
        if verdict and whole and (whole.signature, whole.time) != (verdict.signature, verdict.time):
            write_whole(directory / KEPT_VERDICT_FILE, msgspec.json.encode(verdict))
        # Without its parameters: a bundle takes this name, and nothing redacts that.
        test = "-".join(re.findall(r"\w+", case.name.partition("[")[0].rpartition(".py::")[2], re.ASCII))[:60]
        stamp, _, unique = directory.name.rpartition("-")
        directory = directory.rename(directory.with_name(f"{stamp}-{test}-{unique[:4]}"))
    return directory
