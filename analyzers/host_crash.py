"""A process that died of a signal on the CPU."""

import re
import signal

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.verdict import Frame, Verdict
from gpudiag.analyzers.wording import name_signal
from gpudiag.capture.events import GpuError, HostSignal
from gpudiag.capture.progress import busy_queues

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP)
_UNCAUGHT = re.compile(r"terminate called after throwing an instance of '(.{1,200})'(?:\s+what\(\):  (.{1,300}))?")
_RAISES_IT = re.compile(r"lib(c|pthread|stdc\+\+|gcc_s)[.-]")


def fatal_signal(evidence: Evidence) -> HostSignal | None:
    """The program's own handler may survive a signal: some runtimes fault on purpose."""
    process, status = evidence.process, evidence.exit_status
    for event in process.events_of(HostSignal):
        went_on = evidence.ended_well or (process.header.look_time - event.time > 5e9 and status != -event.number)
        if not went_on and (status is None or status > 0 or -status in _CRASHES):
            last = process.events_of(HostSignal)[-1]
            return event if last.time - event.time < 1e9 else last
    if status is not None and -status in _CRASHES:
        return HostSignal(number=-status, time=process.header.look_time + 10**9, dispatches=process.header.dispatches)
    return None


def explain_crash(evidence: Evidence, event: HostSignal) -> Verdict:
    frames, name = evidence.frames(event.stack), name_signal(event.number)
    culprit = _culprit(frames)
    where = f" in {culprit.library}" if culprit else ""
    touching = f", touching {event.address:#x}" if event.number in (signal.SIGSEGV, signal.SIGBUS) and frames else ""
    summary = f"The program crashed on the CPU{where}{touching}."
    if event.number == signal.SIGABRT and (uncaught := _UNCAUGHT.search(evidence.output)):
        summary = f"The program did not catch a C++ exception, {': '.join(filter(None, uncaught.groups()))}."
    facts = []
    held = evidence.process.allocations.holding(event.address, event.time) if touching else None
    if held and held.gpu >= 0:
        facts.append(f"That address is in allocation {held.number}, which is GPU memory.")
    facts.append("The GPU had work pending." if busy_queues(evidence.process) else "The GPU had no work pending.")
    quiet = not any(isinstance(failure, GpuError) for failure in evidence.process.failures)
    return evidence.verdict(
        kind="host-crash",
        confidence="proved",
        status=name,
        time=event.time,
        stack=frames,
        summary=summary,
        next_step="Debug it as a host bug, from the stack or a core dump.",
        evidence=facts,
        ruled_out=["the GPU reported no error"] if quiet else [],
    )


def _culprit(frames: list[Frame]) -> Frame | None:
    """The C library only carries out what its caller asked for."""
    native = [frame for frame in frames if frame.library]
    return next((frame for frame in native if not _RAISES_IT.match(frame.library)), native[0] if native else None)
