"""A failure that only the workload's own output shows."""

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.no_code import compare_with_executable
from gpudiag.analyzers.statuses import status_of
from gpudiag.analyzers.verdict import Verdict
from gpudiag.capture.events import FailedCall

# The probe sees these for itself. Where it was there and saw none, the output is quoting some other run.
_ALWAYS_RECORDED = ("queue-error", "memory-fault", "device-assert", "hang", "host-crash")


def verdict_from_output(evidence: Evidence) -> Verdict | None:
    """A runtime may print its complaint and abort with no call failing."""
    if not evidence.run.status or evidence.run.outcome != "exited" or not evidence.output:
        return None
    from gpudiag.analyzers.logs.explain import explain_text

    verdict = explain_text(evidence.output)
    if not verdict.failed or verdict.kind in _ALWAYS_RECORDED:
        return None
    if _was_weighed(evidence, verdict.status):
        return None
    ours = evidence.verdict(kind=verdict.kind, confidence=verdict.confidence, summary="", next_step="")
    verdict.process, verdict.gpu, verdict.virtual = ours.process, ours.gpu, ours.virtual
    verdict.confidence = "likely" if verdict.confidence == "proved" else verdict.confidence
    verdict.lines, verdict.echoes = [], []
    verdict.evidence.append("This comes from the program's output; the records hold no failed call for it.")
    if verdict.kind == "no-code-for-gpu":
        compare_with_executable(evidence, verdict)
    return verdict


def _was_weighed(evidence: Evidence, status: str | None) -> bool:
    """The records hold a call that failed this way, and show that the program got past it."""
    calls = {(call.api, call.status, call.call) for call in evidence.process.events_of(FailedCall)}
    return any(status_of(*call).name == status for call in calls)
