"""A launch that the runtime refused before it reached a queue."""

from itertools import islice

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.placement import pointers_in, words_in
from gpudiag.analyzers.statuses import status_of
from gpudiag.analyzers.verdict import Launch, Verdict
from gpudiag.analyzers.wording import sentence
from gpudiag.capture.events import FailedCall, RefusedLaunch
from gpudiag.capture.records import Dispatch

_MOST_TRACED = 20_000


def explain_refusal(evidence: Evidence, call: FailedCall, refused: RefusedLaunch) -> Verdict:
    status, launch = status_of(call.api, call.status, call.call), evidence.refused_launch(call, refused)
    broken = [gauge for gauge in launch.limits if gauge.broken]
    facts = [gauge.hint for gauge in broken[:1] if gauge.hint]
    if evidence.process.header.dispatches > call.dispatches or evidence.ended_well:
        facts.append(f"{call.call} returned the error, and the program went on without this kernel's results.")
    return evidence.verdict(
        evidence.process.gpu_numbered(refused.gpu),
        kind="launch-refused",
        confidence="proved" if launch.kernel else "unknown",
        status=status.name,
        status_code=status.code,
        time=call.time,
        dispatch=launch,
        summary=sentence(broken[0].text) if broken else f"{call.call} refused the launch: {status.meaning}.",
        next_step=broken[0].advice if broken else status.advice,
        evidence=facts,
    )


def reaching(evidence: Evidence, later: Verdict) -> dict[int, int]:
    """The buffers whose contents can reach the suspects of a failure, each with the last dispatch that passes it on."""
    suspects = {launch.number for launch in later.suspects if launch.number}
    found: dict[int, int] = {}
    for dispatch in islice(evidence.process.dispatches.backwards(max(suspects, default=0)), _MOST_TRACED):
        given = buffers_given(evidence, dispatch)
        if dispatch.number in suspects or not given.isdisjoint(found):
            found.update(dict.fromkeys(given - found.keys(), dispatch.number))
    return found


def arguments_known(launch: Launch) -> bool:
    explicit = [argument for argument in launch.arguments if not argument.hidden]
    return all(argument.value is not None for argument in explicit) if explicit else launch.kernel.endswith("()")


def buffers_of(launch: Launch) -> set[int]:
    placements = (argument.placement for _, argument in pointers_in(launch.arguments))
    return {placement.allocation.number for placement in placements if placement and placement.allocation}


def buffers_given(evidence: Evidence, dispatch: Dispatch) -> set[int]:
    kernarg = evidence.process.dispatches.kernarg(dispatch)
    end = max((offset + size for offset, size in evidence.layout(dispatch.kernel)), default=len(kernarg))
    found = (
        evidence.process.allocations.holding(word, dispatch.time) for _, word in words_in(kernarg[:end]) if word >> 20
    )
    return {allocation.number for allocation in found if allocation}
