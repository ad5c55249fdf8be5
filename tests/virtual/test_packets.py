"""What the command processor refuses, and the liberties that it may be told to take."""

import sys

import pytest

from gpudiag.analyzers.diagnosis import diagnose
from gpudiag.capture.events import MemoryFault, QueueError
from gpudiag.runner.record import RunOptions, record
from tests.support.scenarios import PROGRAMS, run_on

RAW = [sys.executable, str(PROGRAMS / "raw_packets.py")]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("gpu", "packet", "expected"),
    [
        ("gfx90a", "registers", "HSA_STATUS_ERROR_INVALID_ISA"),
        ("gfx942", "lds", "HSA_STATUS_ERROR_INVALID_ALLOCATION"),
        ("gfx90a,packets=eager", "no-doorbell", "640"),
        slow("gfx900,errors=legacy", "registers", "HSA_STATUS_ERROR_OUT_OF_REGISTERS"),
        slow("gfx900", "fewer-registers", "576"),
        slow("gfx942", "scratch", "640"),
        slow("gfx1030", "registers", "HSA_STATUS_ERROR_INVALID_ISA"),
        slow("gfx1100", "workgroup", "HSA_STATUS_ERROR_INVALID_ARGUMENT"),
        slow("gfx1201", "workgroup", "HSA_STATUS_ERROR_INVALID_ARGUMENT"),
    ],
)
def test_packet_checks(gpu, packet, expected):
    result = run_on(gpu, [*RAW, packet])
    assert result.stdout == f"{expected}\n" if expected.isdigit() else expected in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["gfx1030", "gfx1100", "gfx1201"])
def test_rdna_gets_scratch_and_computes_nothing(gpu):
    assert run_on(gpu, [*RAW, "scratch"]).stdout == "0\n"


@pytest.mark.parametrize(("mode", "read_index"), [slow("exact", 5), ("lag", 2), ("lead", 8)])
def test_the_read_index_strays_and_the_verdict_does_not(tmp_path, mode, read_index):
    options = RunOptions(output=tmp_path, virtual=f"gfx90a,execute=no,read-index={mode}", quiet=True, timeout=120)
    capture = record([*RAW, "workgroup"], options).capture
    assert [error.read_index for error in capture.processes[0].events_of(QueueError)] == [read_index]
    assert diagnose(capture).dispatch.number == 6


def test_a_late_fault_lets_the_queue_move_on(scenarios, tmp_path):
    distances = []
    for mode in ("prompt", "late"):
        [process] = scenarios.record("stores_at 1000000000", tmp_path / mode, f"gfx90a,faults={mode}").capture.processes
        culprit = process.dispatches[-2]
        assert process.events_of(MemoryFault)
        distances.append(process.queues[culprit.queue].read_index - culprit.packet_index)
    assert distances == [0, 2]
