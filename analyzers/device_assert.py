"""A failed assertion in a kernel: the trap is in the records, and its text in the output."""

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.suspects import Suspect, blame, in_flight_on, proof_step, twins_note
from gpudiag.analyzers.traps import able_to_trap
from gpudiag.analyzers.verdict import Verdict
from gpudiag.analyzers.wording import without_types
from gpudiag.capture.events import GpuError
from gpudiag.capture.records import Dispatch
from gpudiag.codeobject.names import demangle

_TRAPS = ("HSA_STATUS_ERROR_EXCEPTION", "CUDA_ERROR_ASSERT")


def with_assertion(evidence: Evidence, error: GpuError, verdict: Verdict) -> Verdict:
    """Older runtimes end an assertion with a write to null, so that fault counts as a trap too."""
    if verdict.status not in _TRAPS and verdict.address != 0:
        return verdict
    from gpudiag.analyzers.logs.extract import device_assertion

    if not (assertion := device_assertion(evidence.output)):
        return verdict
    running = in_flight_on(evidence, error, queue=getattr(error, "queue", 0))
    holders = [Suspect(d, "holds the assertion") for d in running if _holds(evidence, d, assertion.function)]
    best = holders or able_to_trap(evidence, running) or [Suspect(dispatch, "in flight") for dispatch in running]
    if verdict.confidence == "proved" and verdict.dispatch:
        blamed = {"dispatch": verdict.dispatch, "confidence": "proved"}
    else:
        blamed = blame(evidence, error, best, proved=len(holders) == 1)
    # Which instance of a template it was shows only here.
    place = [f"It is in {assertion.function}."] * (bool(assertion.function) and not (holders and "dispatch" in blamed))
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


def _holds(evidence: Evidence, dispatch: Dispatch, function: str) -> bool:
    """The message names the enclosing function, spelled as the compiler likes and not as the demangler does."""
    return without_types(function) == without_types(demangle(evidence.symbol(dispatch.kernel).name)) != ""
