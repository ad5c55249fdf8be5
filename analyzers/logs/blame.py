"""Asks a capture's analyzers which traced launch is at fault, and claims no more than the log shows."""

from gpudiag.analyzers.logs.messages import Message
from gpudiag.analyzers.logs.records import LogEvidence, omitted_pointers
from gpudiag.analyzers.logs.trace import LoggedLaunch
from gpudiag.analyzers.memory_fault import explain_fault
from gpudiag.analyzers.placement import describe_allocation
from gpudiag.analyzers.queue_error import explain_queue_error
from gpudiag.analyzers.refused_launch import explain_refusal
from gpudiag.analyzers.statuses import queue_status_of
from gpudiag.analyzers.suspects import MOST_CANDIDATES, in_flight_on
from gpudiag.analyzers.verdict import Confidence, Launch, Verdict
from gpudiag.capture.events import FailedCall, MemoryFault, QueueError, RefusedLaunch
from gpudiag.capture.records import Dispatch
from gpudiag.text import counted

_TOO_MUCH_LDS = 0x1003


def blame_refusal(verdict: Verdict, cause: Message, evidence: LogEvidence, launch: LoggedLaunch) -> None:
    if not (cause.status and cause.status.code and launch.workgroup):
        return
    refused = RefusedLaunch(
        kernel=evidence.kernel_id(launch.name),
        grid=launch.grid or launch.workgroup,
        workgroup=launch.workgroup,
        grid_in_groups=False,
        dynamic_lds=launch.lds,
    )
    call = FailedCall(api=cause.status.api, call=launch.call or "HIP", status=cause.status.code, launch=refused)
    call.dispatches = evidence.process.header.dispatches
    judged = explain_refusal(evidence, call, refused)
    verdict.dispatch, verdict.kernel, verdict.call = judged.dispatch, judged.kernel, None
    if judged.dispatch:
        judged.dispatch.grid = launch.grid
    if verdict.kind == "launch-refused":
        verdict.confidence = judged.confidence
        _take_reasons(verdict, judged)
    if verdict.kind == "launch-refused" and cause.status.kind == "out-of-memory" and launch.lds:
        lds = queue_status_of("hsa", _TOO_MUCH_LDS)
        verdict.summary = f"With {launch.lds:,} bytes of dynamic LDS, {lds.meaning}; ROCm 5 calls that out of memory."
        verdict.next_step = lds.advice
    if launch.name and launch.name == launch.looked_up and not cause.fields.get("kernel"):
        verdict.confidence = "likely"
        verdict.evidence.append("The kernel is the one that the thread looked up just before.")
    if not judged.kernel:
        verdict.evidence.append("The runtime does not name a kernel that it refuses: any name before it is another's.")
    verdict.lines.append(launch.line)


def blame_gpu_error(verdict: Verdict, cause: Message, evidence: LogEvidence) -> None:
    """Leaves the verdict as it is if the log traces no launch that could have been running."""
    ring = cause.number("queue")
    queues = {evidence.queue_ids[one.stream] for one in evidence.trace.launches if ring and one.ring == ring}
    running = [one for queue in queues or [0] for one in in_flight_on(evidence, None, queue=queue)]
    if not running:
        return
    if not _by_limit(verdict, cause, evidence, {dispatch.queue for dispatch in running}):
        _by_order(verdict, evidence, running, own_queue=bool(queues))
        if verdict.kind == "memory-fault":
            _by_pointers(verdict, evidence, running)
    if verdict.dispatch and verdict.dispatch.number:
        verdict.lines.append(evidence.logged[verdict.dispatch.number].line)


def _by_limit(verdict: Verdict, cause: Message, evidence: LogEvidence, queues: set[int]) -> bool:
    if not (cause.status and cause.status.api == "hsa" and cause.status.code):
        return False
    for queue in sorted(queues):
        error = QueueError(queue=queue, status=cause.status.code, dispatches=evidence.process.header.dispatches)
        judged = explain_queue_error(evidence, error)
        if judged.confidence == "proved" and judged.dispatch and any(gauge.broken for gauge in judged.dispatch.limits):
            _name(verdict, judged.dispatch, "proved", [])
            _take_reasons(verdict, judged)
            return True
        if judged.confidence == "likely" and judged.dispatch and judged.dispatch.reason not in ("", "in flight"):
            _name(verdict, judged.dispatch, "likely", judged.candidates)
            verdict.evidence += judged.evidence
            return True
    return False


def _by_order(verdict: Verdict, evidence: LogEvidence, running: list[Dispatch], own_queue: bool) -> None:
    """The last launch logged is a culprit only if the log shows that nothing else can have been running."""
    launches = [evidence.launch(dispatch) for dispatch in running[:MOST_CANDIDATES]]
    for launch in launches:
        launch.reason = f"launched at line {evidence.logged[launch.number or 0].line:,}"
    alone, whole = len(running) == 1, evidence.trace.whole
    if alone and evidence.logged[running[0].number].waited:
        _name(verdict, launches[0], "proved", [])
        verdict.evidence.append("Launches were serialised, and the runtime was waiting for this one.")
    elif alone and (whole or own_queue):
        _name(verdict, launches[0], "likely", [])
        verdict.evidence.append(f"It is the only unfinished launch that the log shows{' on that queue' * own_queue}.")
    else:
        verdict.candidates, verdict.confidence = launches, "candidates"
        unfinished = counted(len(running), "logged launch", "logged launches")
        verdict.evidence.append(
            f"{unfinished} may have been running{'' if whole else ', and so may earlier ones'};"
            " errors arrive late, so the last one logged need not be at fault."
        )
        if whole and len({dispatch.kernel for dispatch in running}) == 1:
            verdict.kernel = launches[0].kernel or None


def _by_pointers(verdict: Verdict, evidence: LogEvidence, running: list[Dispatch]) -> None:
    settled = verdict.confidence == "proved"
    if verdict.address is not None:
        trace = evidence.trace
        fault = MemoryFault(address=verdict.address, time=trace.time + 1, dispatches=max(evidence.logged))
        judged = explain_fault(evidence, fault)
        blamed, numbers = judged.dispatch, {dispatch.number for dispatch in running}
        held = evidence.process.allocations.holding(verdict.address, fault.time)
        if held and held.freed_by(fault.time) and judged.allocation != held:
            # The pointer was in a struct or in memory, which the trace does not show.
            verdict.summary = f"Use after free: the address is in {describe_allocation(held)}, which had been freed."
            verdict.allocation = held
        elif blamed and blamed.reason not in ("", "in flight") and blamed.number in numbers:
            verdict.summary, verdict.allocation = judged.summary, judged.allocation
            if settled:
                verdict.next_step = judged.next_step
            else:
                _name(verdict, blamed, judged.confidence, judged.candidates)
            return
    omitted = omitted_pointers(evidence.trace)
    if len(odd := [dispatch for dispatch in running if dispatch.time in omitted]) == 1:
        dispatch = odd[0]
        if not settled:
            others = [launch for launch in verdict.candidates if launch.number != dispatch.number]
            _name(verdict, evidence.launch(dispatch), "likely", others)
        verdict.evidence.insert(
            0,
            f"This launch has no line for arg{omitted[dispatch.time]}, as other launches of the kernel have:"
            " the runtime leaves out a pointer that lies in no allocation.",
        )


def _name(verdict: Verdict, launch: Launch, confidence: Confidence, others: list[Launch]) -> None:
    verdict.dispatch, verdict.kernel = launch, launch.kernel or None
    verdict.confidence, verdict.candidates = confidence, others


def _take_reasons(verdict: Verdict, judged: Verdict) -> None:
    verdict.summary, verdict.next_step = judged.summary, judged.next_step
    verdict.evidence[:0] = judged.evidence
