"""A failure that only the workload's own output shows."""

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.no_code import compare_with_executable
from gpudiag.analyzers.verdict import Verdict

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
    ours = evidence.verdict(kind=verdict.kind, confidence=verdict.confidence, summary="", next_step="")
    verdict.process, verdict.gpu, verdict.virtual = ours.process, ours.gpu, ours.virtual
    verdict.confidence = "likely" if verdict.confidence == "proved" else verdict.confidence
    verdict.lines = []
    verdict.evidence.append("This comes from the program's output; the records hold no failed call for it.")
    if verdict.kind == "no-code-for-gpu":
        compare_with_executable(evidence, verdict)
    return verdict
