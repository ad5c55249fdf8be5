"""The part of a process file that goes into a bundle: what lies around its failure, redacted."""

from collections.abc import Iterator
from heapq import nlargest
from itertools import islice
from urllib.parse import unquote

from msgspec.structs import replace

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.first_cause import Findings
from gpudiag.analyzers.placement import words_in
from gpudiag.analyzers.verdict import Verdict
from gpudiag.capture.events import AnyEvent, FailedCall, Failure, KernelSymbol, LoadedCode, Stack
from gpudiag.capture.layout import AllocationKind, DispatchFlag
from gpudiag.capture.records import Allocation, Dispatch
from gpudiag.capture.writer import process_bytes
from gpudiag.codeobject.containers import targets_in_start
from gpudiag.report.private import Privacy

_MOST_FAILURES = 64  # from each end
_ALLOCATIONS_PER_DISPATCH = 8


class Excerpt:
    """`reach` is how many dispatches are kept on each side of one that matters."""

    def __init__(self, evidence: Evidence, verdicts: list[Verdict], reach: int, privacy: Privacy) -> None:
        self._evidence, self._process, self._privacy = evidence, evidence.process, privacy
        self._verdicts = [one for one in verdicts if one.process and one.process.name == self._process.name]
        weighed = [call for call, _ in Findings(evidence).calls]
        others = [failure for failure in self._process.failures if not isinstance(failure, FailedCall)]
        self._failures: list[Failure] = [*weighed, *others[:_MOST_FAILURES], *others[_MOST_FAILURES:][-_MOST_FAILURES:]]
        if not self._process.header.attached:  # any failed call shows that such a process was recorded
            self._failures += self._process.events_of(FailedCall)[:1]
        self.dispatches = list(self._chosen_dispatches(reach))
        self._allocations = self._chosen_allocations(reach * _ALLOCATIONS_PER_DISPATCH)
        stacks = {dispatch.stack for dispatch, _ in self.dispatches} | {getattr(f, "stack", 0) for f in self._failures}
        stacks |= {stack for allocation in self._allocations for stack in (allocation.stack, allocation.freed_stack)}
        self.stacks = [stack for stack in self._process.stacks.values() if stack.id in stacks]

    def file(self, with_code: bool) -> bytes:
        process = self._process
        return process_bytes(
            replace(process.header, errors=min(process.header.errors, _MOST_FAILURES)),
            self._events(with_code),
            process.queues.values(),
            self.dispatches,
            self._allocations,
        )

    def _chosen_dispatches(self, reach: int) -> Iterator[tuple[Dispatch, bytes]]:
        process, evidence = self._process, self._evidence
        blamed = [launch.number for verdict in self._verdicts for launch in verdict.suspects if launch.number]
        calls = [failure.dispatches for failure in self._failures if isinstance(failure, FailedCall)]
        errors = [failure.dispatches for failure in self._failures if not isinstance(failure, FailedCall)]
        spans = [(number - reach, number + reach) for number in [*blamed, *errors[:1], process.header.dispatches]]
        spans += [(number - reach // 4, number + reach // 4) for number in calls]
        done = 0
        for first, last in sorted(spans):
            found = islice(process.dispatches.backwards(last, max(first - 1, done)), 2 * reach + 1)
            for dispatch in reversed(list(found)):
                recorded = process.dispatches.kernarg(dispatch)
                kernarg = self._privacy.kernarg(evidence, dispatch.kernel, recorded, dispatch.time)
                if kernarg != recorded and not evidence.layout(dispatch.kernel, with_hidden=True):
                    dispatch = replace(dispatch, flags=dispatch.flags | DispatchFlag.ARGUMENTS_MISSING.value)
                yield dispatch, kernarg
            done = max(done, last)

    def _chosen_allocations(self, most: int) -> list[Allocation]:
        """All, or else those that the kept dispatches point into, the code, the largest and the latest."""
        allocations = self._process.allocations
        if len(allocations) <= most:
            return list(allocations)
        words = {(word, d.time) for d, kernarg in self.dispatches for _, word in words_in(kernarg) if word >> 16}
        chosen = {allocations.holding(word, time) for word, time in words} | {one.allocation for one in self._verdicts}
        chosen |= {one for one in allocations if one.kind in (AllocationKind.CODE, AllocationKind.GLOBAL)}
        chosen |= {*nlargest(most // 2, allocations, lambda one: (not one.freed_time, one.size))}
        chosen |= {*nlargest(most // 2, allocations, lambda one: one.time)}
        return sorted(filter(None, chosen), key=lambda allocation: allocation.number)

    def _events(self, with_code: bool) -> Iterator[AnyEvent]:
        redactor, process = self._privacy.redactor, self._process
        kernels = {dispatch.kernel for dispatch, _ in self.dispatches}
        kernels |= {call.launch.kernel for call in self._failures if isinstance(call, FailedCall) and call.launch}
        codes = {self._evidence.symbol(kernel).code for kernel in kernels}
        kept = {id(event) for event in [*self._failures, *self.stacks]}
        for event in process.events:
            if isinstance(event, Failure | Stack) and id(event) not in kept:
                continue
            if isinstance(event, KernelSymbol):
                if event.id in kernels:
                    yield self._kernel(event)
            elif isinstance(event, FailedCall):
                yield redactor.within(self._call(event, with_code))
            elif isinstance(event, LoadedCode):
                if event.hash in codes:
                    yield redactor.within(replace(event, uri=unquote(event.uri)))
            else:
                yield redactor.within(event)

    def _kernel(self, symbol: KernelSymbol) -> KernelSymbol:
        """With what stands in for its code object, which most kernels travel without."""
        if not (kernel := self._evidence.kernel(symbol.id)):
            return symbol
        parameters, bound = self._evidence.layout(symbol.id), kernel.max_workgroup_size or 0
        return replace(symbol, parameters=parameters, max_workgroup_size=bound, lds=kernel.lds_bytes)

    def _call(self, call: FailedCall, with_code: bool) -> FailedCall:
        """An image that is not GPU code is just some memory of the program's."""
        is_code = with_code and call.image_start and targets_in_start(call.image_start)
        call = replace(
            call, image_start=self._privacy.redactor.blank(_headers_of(call.image_start)) if is_code else b""
        )
        if not (launch := call.launch):
            return call
        kernarg = self._privacy.kernarg(
            self._evidence, launch.kernel, self._evidence.refused_kernarg(launch), call.time
        )
        return replace(call, launch=replace(launch, kernarg=kernarg, parameters=[]))


def _headers_of(image: bytes) -> bytes:
    """The shortest start that names the same targets."""
    targets = targets_in_start(image)
    return next(
        (image[:size] for size in range(64, len(image), 32) if targets_in_start(image[:size]) == targets), image
    )
