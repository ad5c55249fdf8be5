"""A run that was stopped: whether the GPU was stuck, still advancing, or idle."""

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.suspects import Suspect, blame, in_flight_on, proof_step
from gpudiag.analyzers.verdict import Verdict
from gpudiag.analyzers.wording import duration, sentence
from gpudiag.capture.events import GpuException
from gpudiag.capture.layout import QueueState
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
    return evidence.verdict(
        process.gpu_numbered(busy[0].gpu),
        kind="hang",
        time=process.header.look_time - stall,
        summary=sentence(f"the GPU made no progress for {duration(stall)}, and {waiting}"),
        next_step=proof_step(evidence, best) if len(pending) > 1 else next_step,
        evidence=["A kernel that only needs longer, or a stream that waits for an event, would look the same."],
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
    if busy_queues(process):
        return (
            "the GPU had work pending and was still advancing"
            if stall_of(process) < STALL_NANOSECONDS
            else "the GPU had work pending"
        )
    if any(queue.latest > queue.finished and queue.state == QueueState.LIVE for queue in process.queues.values()):
        return "the program was not waiting for the GPU, whose last dispatches may or may not have finished"
    return "the GPU was idle, with no work pending"
