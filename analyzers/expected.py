"""Failed calls that a program provokes on purpose: an autotuner's shapes, a capability probe, a retried allocation."""

from bisect import bisect_left
from functools import cached_property

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.host_call import ran_out_of_memory, size_asked
from gpudiag.analyzers.placement import pointers_in
from gpudiag.analyzers.refused_launch import buffers_given, buffers_of
from gpudiag.analyzers.verdict import Launch
from gpudiag.analyzers.wording import is_runtimes_own, without_types
from gpudiag.capture.events import FailedCall
from gpudiag.capture.layout import AllocationKind
from gpudiag.capture.records import Allocation, Dispatch
from gpudiag.codeobject.names import demangle

# An autotuner may run a few kernels of its own, to clear caches, before it tries the next shape.
_RETRY_WINDOW = 16
_SWEEP_WINDOW = 2048  # it times each shape many times
_SHAPES_IN_A_SWEEP = 2
_ONE_INSTRUCTION = 4
_ASKED_FOR = (AllocationKind.DEVICE, AllocationKind.MANAGED, AllocationKind.HOST, AllocationKind.MAPPED)


class Expectations:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._families: dict[str, set[int]] = {}

    def was_expected(self, call: FailedCall, launch: Launch | None) -> bool:
        if launch:
            return self._is_empty(launch) or self._was_retried(call, launch) or self._ended_a_sweep(call, launch)
        return ran_out_of_memory(call) and self._was_made_good(call)

    def allocated_after(self, time: int) -> bool:
        return bool(self._allocations) and self._allocations[-1].time >= time

    def _is_empty(self, launch: Launch) -> bool:
        """A kernel that only returns has no results to lose."""
        code_object, kernel = self._evidence.code_object(launch.kernel_id), self._evidence.kernel(launch.kernel_id)
        if not (code_object and kernel):
            return False
        start, end = code_object.extent(kernel)
        return end - start == _ONE_INSTRUCTION

    def _was_retried(self, call: FailedCall, launch: Launch) -> bool:
        """The kernel, or another instance of its template, was the next to be given these buffers."""
        evidence, buffers = self._evidence, buffers_of(launch)
        following = evidence.process.dispatches.backwards(call.dispatches + _RETRY_WINDOW, call.dispatches)
        for dispatch in reversed(list(following)):
            if dispatch.kernel in self._family(launch):
                if _pointers(evidence.launch(dispatch)) == _pointers(launch):
                    return True
            elif buffers & buffers_given(evidence, dispatch) and not self._only_resets(dispatch):
                return False
        return False

    def _only_resets(self, dispatch: Dispatch) -> bool:
        name = self._evidence.symbol(dispatch.kernel).name
        return is_runtimes_own(name) or "FillFunctor" in name  # PyTorch's zero_()

    def _ended_a_sweep(self, call: FailedCall, launch: Launch) -> bool:
        """It had just run in several other shapes, with the very same arguments."""
        dispatches, family, shapes = self._evidence.process.dispatches, self._family(launch), set()
        slots = [slice(a.offset, a.offset + a.size) for a in launch.arguments if not a.hidden]
        for dispatch in dispatches.backwards(call.dispatches, call.dispatches - _SWEEP_WINDOW) if slots else ():
            shape = dispatch.kernel, dispatch.workgroup, dispatch.lds
            if dispatch.kernel in family and shape not in shapes:
                kernarg = dispatches.kernarg(dispatch)
                if any(kernarg[slot] != launch.kernarg[slot] for slot in slots):
                    return False
                shapes.add(shape)
            if len(shapes) >= _SHAPES_IN_A_SWEEP:
                return True
        return False

    def _family(self, launch: Launch) -> set[int]:
        name = without_types(launch.kernel)
        if name not in self._families:
            self._families[name] = {number for number, other in self._names.items() if name and other == name}
        return self._families[name]

    def _was_made_good(self, call: FailedCall) -> bool:
        """The next allocation was of the same size, or a smaller one from the same place."""
        asked = size_asked(call) or 0
        index = bisect_left(self._allocations, call.time, key=lambda allocation: allocation.time)
        if index == len(self._allocations):
            return False
        got = self._allocations[index]
        site = self._evidence.call_site(call.stack)
        same_site = bool(site) and site == self._evidence.call_site(got.stack)
        return got.size == asked or (got.size < asked and same_site)

    @cached_property
    def _names(self) -> dict[int, str]:
        return {symbol.id: without_types(demangle(symbol.name)) for symbol in self._evidence.process.kernels.values()}

    @cached_property
    def _allocations(self) -> list[Allocation]:
        made = (found for found in self._evidence.process.allocations if found.kind in _ASKED_FOR)
        return sorted(made, key=lambda allocation: allocation.time)


def _pointers(launch: Launch) -> set[int | None]:
    return {argument.pointer for _, argument in pointers_in(launch.arguments)}
