"""A host call that failed with no kernel involved, and running out of memory."""

import re

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.placement import describe_allocation
from gpudiag.analyzers.statuses import status_of
from gpudiag.analyzers.verdict import Verdict
from gpudiag.analyzers.wording import sentence
from gpudiag.capture.events import FailedCall
from gpudiag.capture.layout import AllocationKind
from gpudiag.text import byte_size, counted

LARGEST_SHOWN = 3
_ALLOCATES = re.compile(r"alloc|handle_create|MemCreate", re.IGNORECASE)
_SIZE_NAMES = ("size", "bytes", "bytesize", "length")


def describe_call(call: FailedCall) -> str:
    """`hsa_amd_memory_async_copy(dst = 0x7f…, size = 0)`."""
    shown = (
        f"{name} = {hex(value) if isinstance(value, int) and value >> 32 and name not in _SIZE_NAMES else value}"
        for name, value in call.arguments.items()
    )
    return f"{call.call}({', '.join(shown) or '…'})"


def size_asked(call: FailedCall) -> int | None:
    return next((size for name in _SIZE_NAMES if isinstance(size := call.arguments.get(name), int)), None)


def ran_out_of_memory(call: FailedCall) -> bool:
    """HSA has no status for it: OUT_OF_RESOURCES says so only from an allocator, as does a size over the pool's."""
    status = status_of(call.api, call.status, call.call)
    exhausted = status.name in ("HSA_STATUS_ERROR_OUT_OF_RESOURCES", "HSA_STATUS_ERROR_INVALID_ALLOCATION")
    return bool(_ALLOCATES.search(call.call)) and (exhausted or status.kind == "out-of-memory")


def explain_call(evidence: Evidence, call: FailedCall) -> Verdict:
    status = status_of(call.api, call.status, call.call)
    verdict = evidence.verdict(
        kind="api-error",
        confidence="proved",
        status=status.name,
        status_code=status.code,
        time=call.time,
        call=describe_call(call),
        stack=evidence.frames(call.stack),
        summary=f"A host call failed, and no kernel is involved: {status.meaning}.",
        next_step=status.advice,
    )
    if size_asked(call) == 0:
        verdict.summary = "A host call was given a size of zero, which the runtime refuses; no kernel is involved."
        verdict.next_step = "Leave the call out when there are no bytes."
    elif ran_out_of_memory(call):
        _add_memory_use(evidence, call, verdict)
    return verdict


def _add_memory_use(evidence: Evidence, call: FailedCall, verdict: Verdict) -> None:
    kinds = (AllocationKind.DEVICE, AllocationKind.MAPPED)
    live = [allocation for allocation in evidence.process.allocations.live_at(call.time) if allocation.kind in kinds]
    live.sort(key=lambda allocation: -allocation.size)
    if isinstance(number := call.arguments.get("gpu"), int):
        live = [allocation for allocation in live if allocation.gpu == number]
    gpu = evidence.process.gpu_numbered(number if isinstance(number, int) else -1)
    asked, held, capacity = size_asked(call) or 0, sum(a.size for a in live), gpu.memory_size if gpu else 0
    holding = f"this process held {byte_size(held)} in {counted(len(live), 'allocation')}"
    verdict.kind = "out-of-memory"
    verdict.summary = sentence(
        f"a request for {byte_size(asked) if asked else 'memory'} failed while {holding}"
        + (f"; the GPU has {byte_size(capacity)}" if capacity else "")
    )
    verdict.evidence = [
        sentence(f"{describe_allocation(allocation)} was made{evidence.origin(allocation.stack) or ' earlier'}")
        for allocation in live[:LARGEST_SHOWN]
    ]
    if capacity and asked > capacity:
        verdict.next_step = "Check how the size is computed: it is more than the whole GPU."
    elif capacity and held + asked < 0.8 * capacity:
        verdict.next_step = "Look for another process that holds this GPU's memory: this one's would fit."
    else:
        verdict.next_step = "Free or shrink the largest allocations, or use a smaller batch."
