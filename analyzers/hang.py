"""A run that was stopped: whether the GPU was stuck, still advancing, or idle."""

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.suspects import Suspect, blame, in_flight_on, proof_step
from gpudiag.analyzers.verdict import Verdict
from gpudiag.analyzers.wording import duration, sentence
from gpudiag.capture.events import GpuException
from gpudiag.capture.process import Process
from gpudiag.capture.progress import STALL_NANOSECONDS, busy_queues, stall_of
from gpudiag.text import counted

_ECC = 2  # hsa_amd_hw_exception_reset_cause_t


def explain_hang(evidence: Evidence) -> Verdict | None:
    process = evidence.process
    busy, stall = busy_queues(process), stall_of(process)
    if stall < STALL_NANOSECONDS:
        return None
    pending = [dispatch for queue in busy for dispatch in in_flight_on(evidence, None, queue=queue.id)]
    best = [Suspect(dispatch, "never finished") for dispatch in pending]
    blamed = blame(evidence, None, best)
    waiting = f"{counted(len(pending), 'dispatch', 'dispatches')} never finished"
    next_step = "Look in the kernel for a loop or a wait that cannot end with these arguments."
    if not pending:
        waiting = "a queue was waiting for a signal that never came"
        next_step = "Look for a stream that waits on an event, a copy or a host function that never completes."
    return evidence.verdict(
        process.gpu_numbered(busy[0].gpu),
        kind="hang",
        time=process.header.look_time - stall,
        summary=sentence(f"the GPU made no progress for {duration(stall)}, and {waiting}"),
        next_step=proof_step(evidence, best) if len(pending) > 1 else next_step,
        evidence=["A kernel that only needs more time than that would look the same."] if pending else [],
        **blamed,
    )


def explain_reset(evidence: Evidence, event: GpuException) -> Verdict:
    """The driver reset the GPU, on behalf of this process or of any other."""
    running = [Suspect(dispatch, "in flight") for dispatch in in_flight_on(evidence, event, gpu=event.gpu)]
    ecc = bool(event.cause & _ECC)
    return evidence.verdict(
        evidence.process.gpu_numbered(event.gpu),
        kind="memory-fault" if ecc else "hang",
        time=event.time,
        summary=f"The driver reset the GPU after {'an uncorrectable memory (ECC) error' if ecc else 'a hang'}.",
        next_step="Read dmesg: it says which process and engine caused the reset.",
        **blame(evidence, event, [], [] if ecc else running),
    )


def describe_activity(process: Process) -> str:
    return "the GPU still had work, and no stall was seen" if busy_queues(process) else "the GPU was idle"
