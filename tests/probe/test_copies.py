"""A serialised kernel and a copy on a DMA engine never overlap, or else the kernel is not called serialised."""

import pytest

from gpudiag.analyzers.diagnosis import diagnose
from gpudiag.capture.directory import Capture
from gpudiag.capture.layout import DispatchFlag
from tests.support.probed import PROGRAMS, both_runtimes
from tests.support.tools import hipcc


@pytest.fixture(scope="module")
def copies(built):
    return hipcc(PROGRAMS / "copies.hip", built / "copies", "-pthread", "-lhsa-runtime64")


@both_runtimes
@pytest.mark.parametrize("scenario", ["fault-from-before", "fault-from-another-thread"])
def test_the_fault_of_a_copy_is_not_proved_against_a_kernel(run, copies, rocm, scenario):
    verdict = diagnose(Capture(run(copies, scenario, rocm=rocm, GPUDIAG_SERIALIZE="*").directory))
    assert (verdict.kind, verdict.address) == ("memory-fault", 0x7000000)
    assert verdict.confidence != "proved"


@both_runtimes
def test_a_copy_that_cannot_finish_yet_is_given_up_on(run, copies, rocm):
    ran = run(copies, "starts-after-the-launches", rocm=rocm, GPUDIAG_SERIALIZE="add", GPUDIAG_WAIT_SECONDS=1)
    assert (ran.printed, ran.launches(DispatchFlag.SERIALIZED)) == ({"total": 3}, ["add#3"])
    assert ["gave up waiting" in text for text in ran.notices] == [True]


@both_runtimes
@pytest.mark.parametrize(("scenario", "launches"), [("signals", 4), ("hip-threads", 40)])
def test_copies_that_have_ended_or_never_began_hold_nothing_up(run, copies, rocm, scenario, launches):
    ran = run(copies, scenario, rocm=rocm, GPUDIAG_SERIALIZE="add")
    assert (ran.printed, ran.notices) == ({"total": launches}, [])
    assert len(ran.launches(DispatchFlag.SERIALIZED)) == launches
