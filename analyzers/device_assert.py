"""A failed assertion in a kernel: the trap is in the records, and its text in the output."""

from typing import TYPE_CHECKING

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.suspects import Suspect, blame, in_flight_on, proof_step, twins_note
from gpudiag.analyzers.traps import able_to_trap
from gpudiag.analyzers.verdict import Verdict
from gpudiag.analyzers.wording import without_types
from gpudiag.capture.directory import OUTPUT_SUFFIX
from gpudiag.capture.events import GpuError, MemoryFault
from gpudiag.capture.process import Process
from gpudiag.capture.records import Dispatch
from gpudiag.codeobject.names import demangle

if TYPE_CHECKING:
    from gpudiag.analyzers.logs.extract import Assertion

_MOST_QUOTED = 4
_TRAPS = ("HSA_STATUS_ERROR_EXCEPTION", "CUDA_ERROR_ASSERT")


def with_assertion(evidence: Evidence, error: GpuError, verdict: Verdict) -> Verdict:
    """Older runtimes end an assertion with a write to null, so that fault counts as a trap too."""
    if verdict.status not in _TRAPS and verdict.address != 0:
        return verdict
    from gpudiag.analyzers.logs.extract import device_assertion

    if not (assertion := device_assertion(evidence.output)):
        return verdict
    running = in_flight_on(evidence, error, queue=getattr(error, "queue", 0))
    if rivals := _rivals(evidence):
        possible, is_certain = _own_assertions(evidence, running, rivals)
        if not is_certain:
            return _unsure(verdict, possible)
        assertion = possible[0]
    holders = [Suspect(d, "holds the assertion") for d in running if _holds(evidence, d, assertion.function)]
    best = holders or able_to_trap(evidence, running) or [Suspect(dispatch, "in flight") for dispatch in running]
    if verdict.confidence == "proved" and verdict.dispatch:
        blamed = {"dispatch": verdict.dispatch, "confidence": "proved"}
    else:
        blamed = blame(evidence, error, best, proved=len(holders) == 1)
    # Which instance of a template it was shows only here.
    is_named = assertion.function not in ("", "unknown")  # as Triton puts it
    place = [f"It is in {assertion.function}."] * (is_named and not (holders and "dispatch" in blamed))
    advice = "Check the arguments, and the data behind them, against the assertion."
    return evidence.verdict(
        evidence.process.gpu_of(running[0]) if running else None,
        kind="device-assert",
        status=verdict.status,
        status_code=verdict.status_code,
        time=error.time,
        source=assertion.source or None,
        summary=f"A kernel's assertion failed: {assertion.text}",
        next_step=advice if blamed["confidence"] == "proved" else proof_step(evidence, best),
        evidence=place + twins_note(best, blamed),
        **blamed,
    )


def _rivals(evidence: Evidence) -> list[Process]:
    """Other processes that trapped, and printed into the same output."""
    capture, own = evidence.capture, evidence.process
    if not capture or capture.file(own.name + OUTPUT_SUFFIX):
        return []
    return [other for other in capture.processes if other.name != own.name and other.header.errors and _trapped(other)]


def _trapped(process: Process) -> bool:
    errors = (error for error in process.failures if isinstance(error, GpuError))
    return any(not isinstance(error, MemoryFault) or error.address == 0 for error in errors)


def _own_assertions(
    evidence: Evidence, running: list[Dispatch], rivals: list[Process]
) -> tuple[list["Assertion"], bool]:
    """Those in the output that may be this process's, and whether the first surely is. No message names a process."""
    from gpudiag.analyzers.logs.extract import device_assertions

    printed = device_assertions(evidence.output)
    kernels = {dispatch.kernel: dispatch for dispatch in running}.values()
    held = [one for one in printed if any(_holds(evidence, dispatch, one.function) for dispatch in kernels)]
    symbols = {symbol.name for process in (evidence.process, *rivals) for symbol in process.kernels.values()}
    others = {without_types(demangle(symbol)) for symbol in symbols} - {""}
    # One in a function that kernels call could be anyone's.
    possible = held or [one for one in printed if without_types(one.function) not in others]
    is_one_job = all(rival.identity.command == evidence.process.identity.command for rival in rivals)
    return possible, len({(one.text, one.source) for one in possible}) == 1 and (bool(held) or is_one_job)


def _unsure(verdict: Verdict, possible: list["Assertion"]) -> Verdict:
    if texts := list(dict.fromkeys(one.text for one in possible))[:_MOST_QUOTED]:
        verdict.evidence.append(
            "Several processes share one output, so it is not known which assertion, if any, this one failed: "
            + " or ".join(f"`{text}`" for text in texts)
            + ". Run it alone to see."
        )
    return verdict


def _holds(evidence: Evidence, dispatch: Dispatch, function: str) -> bool:
    """The message names the enclosing function, spelled as the compiler likes and not as the demangler does."""
    return without_types(function) == without_types(demangle(evidence.symbol(dispatch.kernel).name)) != ""
