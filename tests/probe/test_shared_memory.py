"""IPC and virtual-memory mappings on the real runtime."""

import sys

from gpudiag.capture.events import MemoryFault
from gpudiag.capture.layout import AllocationKind
from tests.support.probed import both_runtimes
from tests.support.scenarios import PROGRAMS, Scenarios


@both_runtimes
def test_another_processs_buffer(run, built, rocm):
    ran = run(*Scenarios(built).command("shares_memory"), rocm=rocm)
    ((process, shared),) = [
        (process, each) for process in ran.processes for each in process.allocations if each.kind == AllocationKind.IPC
    ]
    dispatch = process.dispatches[-1]
    assert (ran.status, len(ran.processes), shared.size) == (0, 2, 4000)
    assert process.dispatches.kernarg(dispatch)[:8] == shared.address.to_bytes(8, "little")
    assert shared.time < dispatch.time < shared.freed_time


def test_a_mapping_that_is_used_after_it_is_undone(run):
    process = run(sys.executable, PROGRAMS / "mapped_memory.py", rocm="6.3.3").process
    (mapping,) = [each for each in process.allocations if each.kind == AllocationKind.MAPPED]
    (fault,) = process.events_of(MemoryFault)
    assert (mapping.address, mapping.size, mapping.gpu) == (fault.address, 1 << 21, 0)
    assert 0 < mapping.freed_time < process.dispatches[-1].time
