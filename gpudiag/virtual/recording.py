"""The virtual GPU's use of the capture: memcheck's exact sizes come from it, and its evidence goes into it."""

import time
from pathlib import Path

from gpudiag.capture.allocations import Allocations
from gpudiag.capture.directory import Capture
from gpudiag.capture.process import Process
from gpudiag.emulator import Memory, Stop
from gpudiag.emulator.replay_evidence import fault_event
from gpudiag.emulator.replay_origin import origin_of
from gpudiag.errors import GpudiagError
from gpudiag.virtual.device import Submission
from gpudiag.virtual.memory import Region


class Recording:
    """What the probe has written so far about one running process."""

    def __init__(self, pid: int, directory: Path) -> None:
        self._pid = pid
        self._directory = directory
        self._allocations = Allocations(())

    def allocated_part(self, region: Region) -> tuple[int, int]:
        """The range of a region that was asked for. All of it, where the runtime keeps it for itself."""
        start, end = region.address, region.address + region.size
        if not self._within(region):
            self._allocations = self._open()[1].allocations
        parts = self._within(region) or [(start, end)]
        return max(start, min(part[0] for part in parts)), min(end, max(part[1] for part in parts))

    def _within(self, region: Region) -> list[tuple[int, int]]:
        """An address is reused, so only an allocation made since the region was can be in it."""
        found = self._allocations.overlapping(region.address, region.address + region.size)
        return [(allocation.address, allocation.end) for allocation in found if allocation.time >= region.created]

    def add_fault(self, stop: Stop, submission: Submission, memory: Memory, processor: str) -> None:
        capture, process = self._open()
        queues = [queue.id for queue in process.queues.values() if queue.address == submission.ring_address]
        recorded = process.dispatches.backwards(queue=max(queues, default=-1))
        if dispatch := next((each for each in recorded if each.packet_index == submission.index), None):
            now, kernarg = time.monotonic_ns(), process.dispatches.kernarg(dispatch)
            argument = origin_of(stop, memory, submission.packet, submission.packet_address, processor, kernarg)
            capture.add_event(process, fault_event(stop, process, dispatch, now, process.header.dispatches, argument))

    def _open(self) -> tuple[Capture, Process]:
        capture = Capture(self._directory)
        for process in reversed(capture.processes):
            if process.pid == self._pid:
                return capture, process
        raise GpudiagError(f"process {self._pid} is not being recorded, so its memory cannot be checked")
