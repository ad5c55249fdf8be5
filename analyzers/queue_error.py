"""An error that a queue reported: a packet that hardware refused, or a wave that trapped."""

from gpudiag.analyzers import limits
from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.odd_one_out import rank_streams, stands_out
from gpudiag.analyzers.statuses import Status, queue_status_of
from gpudiag.analyzers.suspects import Suspect, blame, in_flight, in_flight_on, is_fenced, proof_step, twins_note
from gpudiag.analyzers.traps import able_to_trap
from gpudiag.analyzers.verdict import Gauge, Verdict
from gpudiag.analyzers.wording import name_launch, sentence
from gpudiag.capture.events import QueueError
from gpudiag.capture.layout import DispatchFlag
from gpudiag.capture.records import Dispatch
from gpudiag.text import byte_size, counted

# The limit that each status stands for, after "HSA_STATUS_ERROR_".
_LIMITS = {
    "INVALID_ARGUMENT": (limits.WORKGROUP_SIZE, limits.DIMENSIONS),
    "INCOMPATIBLE_ARGUMENTS": (limits.DIMENSIONS,),
    "INVALID_ALLOCATION": (limits.LDS,),
    "INVALID_ISA": (limits.REGISTERS,),
    "OUT_OF_REGISTERS": (limits.REGISTERS,),
    "INVALID_DISPATCH_PARAMETERS": (limits.REGISTERS, limits.WORKGROUP_SIZE, limits.DIMENSIONS),
    "OUT_OF_RESOURCES": (limits.SCRATCH,),
}
# These come from a running wave, so they belong to some dispatch. The rest may be a barrier's or a vendor packet's.
_FROM_A_WAVE = ("EXCEPTION", "ILLEGAL_INSTRUCTION", "MEMORY_APERTURE_VIOLATION", "MEMORY_FAULT")


def status_of_error(evidence: Evidence, error: QueueError) -> Status:
    return queue_status_of("cuda" if evidence.process.identity.vendor == "nvidia" else "hsa", error.status)


def explain_queue_error(evidence: Evidence, error: QueueError) -> Verdict:
    status = status_of_error(evidence, error)
    queue = evidence.process.queues.get(error.queue)
    verdict = evidence.verdict(
        evidence.process.gpu_numbered(queue.gpu if queue else -1),
        kind=status.kind,
        status=status.name,
        status_code=status.code,
        time=error.time,
        **(_over_a_limit(evidence, error, status) or _unexplained(evidence, error, status)),
    )
    if (
        verdict.dispatch
        and verdict.confidence == "proved"
        and _short(status) not in _FROM_A_WAVE
        and status.api == "hsa"
    ):
        verdict.dispatch.state = "refused"
    return verdict


def _short(status: Status) -> str:
    return status.name.removeprefix("HSA_STATUS_ERROR_")


def _over_a_limit(evidence: Evidence, error: QueueError, status: Status) -> dict[str, object] | None:
    """A queue stops at the first packet that it cannot run, so the oldest offender is the one refused."""
    names = _LIMITS.get(_short(status))
    if not names:
        return None
    checked: dict[object, Gauge | None] = {}
    offenders: list[tuple[Dispatch, Gauge]] = []
    for dispatch in in_flight(evidence, error.queue, error):
        request = (dispatch.kernel, dispatch.grid, dispatch.workgroup, dispatch.lds, dispatch.scratch)
        if request not in checked:
            checked[request] = next((g for g in evidence.limits(dispatch) if g.broken and g.name in names), None)
        if gauge := checked[request]:
            offenders.append((dispatch, gauge))
    if not offenders:
        return None
    (dispatch, gauge), later = offenders[0], [dispatch for dispatch, _ in offenders[1:]]
    blamed = blame(evidence, error, [Suspect(dispatch)], proved=True)
    facts = [gauge.hint] if gauge.hint else []
    if later:
        following = name_launch(evidence.launch(later[0]))
        facts.append(f"{counted(len(later), 'later launch', 'later launches')} would fail too, first {following}.")
    return blamed | {"summary": sentence(gauge.text), "next_step": gauge.advice, "evidence": facts}


def _unexplained(evidence: Evidence, error: QueueError, status: Status) -> dict[str, object]:
    running = in_flight_on(evidence, error, queue=error.queue)
    from_a_wave = status.api == "cuda" or _short(status) in _FROM_A_WAVE
    marked, facts = _marked(evidence, status, running)
    best = marked or [Suspect(dispatch, "in flight") for dispatch in running]
    numbers = {suspect.dispatch.number for suspect in best}
    others = [Suspect(dispatch, "in flight") for dispatch in running if dispatch.number not in numbers]
    # A queue that names itself, with one dispatch outstanding, leaves no other suspect.
    proved = from_a_wave and len(running) == 1 and (status.api == "hsa" or is_fenced(running[0]))
    if status.api == "cuda" and len(running) > 1 and all(d.has(DispatchFlag.FENCED) for d in running):
        best = rank_streams(evidence, error, running)
        facts.append(f"{len(running):,} streams had a launch in flight, and CUDA does not say whose failed.")
        if stands_out(best):
            best, others = best[:1], best[1:]
            facts.append("This one came first, and it alone had never finished with these arguments.")
    if not marked and _short(status) in _LIMITS:
        facts.append("No recorded packet in flight breaks the limit that this status stands for.")
        best, others = [], best
    if _short(status) == "MEMORY_APERTURE_VIOLATION" and running and all(dispatch.scratch for dispatch in running):
        facts.append("The kernel has a stack, so deep recursion or a bad index into a local array can also do this.")
    if not running:
        facts.append("No recorded dispatch was in flight, so the error may be a copy's or the runtime's own.")
    blamed = blame(evidence, error, best, others, proved)
    settled = proved or not running or (marked and not from_a_wave)
    return blamed | {
        "summary": sentence(status.meaning),
        "next_step": status.advice if settled else proof_step(evidence, best, others),
        "evidence": facts + twins_note(best, blamed),
    }


def _marked(evidence: Evidence, status: Status, running: list[Dispatch]) -> tuple[list[Suspect], list[str]]:
    """Dispatches with a trait that fits the status, short of breaking a limit."""
    if _short(status) == "OUT_OF_RESOURCES" and (most := max((d.scratch for d in running), default=0)):
        first = min((dispatch for dispatch in running if dispatch.scratch == most), key=lambda d: d.number)
        wave = most * (evidence.launch(first).wavefront_size or 64)
        fact = (
            f"It needs {byte_size(most)} of scratch for each work-item, so {byte_size(wave)} for each wave;"
            " the runtime must find that for every wave that can be resident."
        )
        return [Suspect(first, "needs the most scratch")], [fact]
    if _short(status) == "EXCEPTION" and (able := able_to_trap(evidence, running)):
        return able, ["The other kernels in flight have no trap in their code."]
    if _short(status) == "INVALID_CODE_OBJECT" and (unknown := [d for d in running if not d.kernel]):
        fact = "Its packet points to no kernel that was loaded: the module may have been unloaded."
        return [Suspect(min(unknown, key=lambda d: d.number), "unknown kernel object")], [fact]
    if _short(status) == "INCOMPATIBLE_ARGUMENTS" and (flat := [d for d in running if d.header and not d.setup & 3]):
        return [Suspect(min(flat, key=lambda d: d.number))], ["Its packet gives 0 as the number of dimensions."]
    return [], []
