"""A host call that failed with no kernel involved, and running out of memory."""

import re
from collections import defaultdict

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.placement import describe_allocation, place
from gpudiag.analyzers.statuses import status_of
from gpudiag.analyzers.verdict import Placement, Verdict
from gpudiag.analyzers.wording import sentence
from gpudiag.capture.events import FailedCall
from gpudiag.capture.layout import AllocationKind
from gpudiag.capture.records import Allocation
from gpudiag.text import byte_size, counted

LARGEST_SHOWN = 3
ONE_CALL = 100_000_000  # nanoseconds between a failure inside a call and that call's own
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
    elif overruns := overrun_by(evidence, call):
        verdict.evidence, verdict.next_step = overruns, "Compare the size, which counts bytes, with the buffer's."
    elif dangling := _dangling(evidence, call):
        verdict.evidence, verdict.next_step = dangling, "Pass the call only pointers to live allocations."
    return verdict


def overrun_by(evidence: Evidence, call: FailedCall) -> list[str]:
    """The buffers that are too small for a copy or a fill."""
    return [
        f"It would run {over:,} bytes past the end of `{name}`, {describe_allocation(end.allocation)}."
        for name, end in _pointers_of(evidence, call)
        if end.allocation
        and end.state == "live"
        and (over := end.offset + (size_asked(call) or 0) - end.allocation.size) > 0
    ]


def _dangling(evidence: Evidence, call: FailedCall) -> list[str]:
    ends = _pointers_of(evidence, call)
    return [f"`{name}` is null." for name, end in ends if end.state == "null"] + [
        f"`{name}` points into {describe_allocation(held)}, which was freed{evidence.origin(held.freed_stack)}."
        for name, end in ends
        if end.state == "freed" and (held := end.allocation)
    ]


def _pointers_of(evidence: Evidence, call: FailedCall) -> list[tuple[str, Placement]]:
    given = ((name, call.arguments.get(name)) for name in ("dst", "src", "ptr"))
    return [(name, place(at, evidence.process.allocations, call.time)) for name, at in given if isinstance(at, int)]


def _gpu_asked(evidence: Evidence, call: FailedCall) -> int:
    """HIP's call does not say, but the HSA call that failed inside it does."""
    inner = (
        other.arguments.get("gpu")
        for other in reversed(evidence.process.failures)
        if isinstance(other, FailedCall) and other.thread == call.thread and 0 <= call.time - other.time < ONE_CALL
    )
    return next((number for number in inner if isinstance(number, int)), -1)


def _largest(evidence: Evidence, live: list[Allocation]) -> list[str]:
    """By where they were made, since a leak is many small ones."""
    by_stack = defaultdict(list)
    for allocation in live:
        by_stack[allocation.stack or -allocation.number].append(allocation)
    facts = []
    for made in sorted(by_stack.values(), key=lambda made: -sum(a.size for a in made))[:LARGEST_SHOWN]:
        many = f"{len(made):,} allocations ({byte_size(sum(a.size for a in made))} in all) were"
        what = many if len(made) > 1 else f"{describe_allocation(made[0])} was"
        facts.append(sentence(f"{what} made{evidence.origin(made[0].stack) or ' earlier'}"))
    return facts


def _add_memory_use(evidence: Evidence, call: FailedCall, verdict: Verdict) -> None:
    verdict.kind = "out-of-memory"
    if "host" in call.call.lower():
        verdict.summary = f"A request for {byte_size(size_asked(call) or 0)} of pinned host memory failed."
        verdict.next_step = "Check how the size is computed, the machine's free memory, and `ulimit -l`."
        return
    number, kinds = _gpu_asked(evidence, call), (AllocationKind.DEVICE, AllocationKind.MAPPED)
    live = [a for a in evidence.process.allocations.live_at(call.time) if a.kind in kinds and number in (-1, a.gpu)]
    gpu = evidence.process.gpu_numbered(number)
    asked, held, capacity = size_asked(call) or 0, sum(a.size for a in live), gpu.memory_size if gpu else 0
    holding = f"this process held {byte_size(held)} in {counted(len(live), 'allocation')}"
    verdict.summary = sentence(
        f"a request for {byte_size(asked) if asked else 'memory'} failed while {holding}"
        + (f"; the GPU has {byte_size(capacity)}" if capacity else "")
    )
    verdict.evidence = _largest(evidence, live) if not capacity or asked <= capacity else []
    if capacity and asked > capacity:
        verdict.next_step = "Check how the size is computed: it is more than the whole GPU."
    elif capacity and held + asked < 0.8 * capacity:
        verdict.next_step = "Look for another process that holds this GPU's memory: this one's would fit."
    else:
        verdict.next_step = "Free or shrink the largest allocations, or use a smaller batch."
