"""Kernels that fail are stopped at the right instruction and lane."""

from pathlib import Path

import numpy as np
import pytest

from gpudiag.emulator import Memory, Run
from gpudiag.errors import GpudiagError
from tests.support.emulated import CODE, TARGETS, address_of, compile_kernels, needs_compilers, outcome, start

pytestmark = needs_compilers
SOURCE = (Path(__file__).parent / "kernels/faulty.hip").read_text()


@pytest.fixture(params=[(target, level) for target in TARGETS[1:] for level in ("-O0", "-O2")], ids="".join)
def code(request):
    return compile_kernels(SOURCE, *request.param)


@pytest.fixture
def optimized():
    return compile_kernels(SOURCE)


def floats(count):
    return np.zeros(count, np.float32)


def ints(count):
    return np.zeros(count, np.int32)


@pytest.mark.parametrize("unknown", [(), (0, 1)])
def test_an_overrun_of_one_element(code, unknown):
    stop = outcome(code, "scale", 1000, 256, floats(1000), floats(999), unknown=unknown)
    assert (stop.kind, stop.address, stop.size, stop.write) == ("memory-fault", address_of(1) + 999 * 4, 4, True)
    assert (stop.workgroup, stop.workitem, stop.lane) == ((3, 0, 0), (231, 0, 0), 39)
    assert "store_dword" in stop.instruction
    assert code.function_at(stop.pc - CODE).name == "scale"


def test_an_access_that_straddles_the_end(optimized):
    stop = outcome(optimized, "scale", 2, 2, np.zeros(7, np.uint8), floats(2))
    assert (stop.kind, stop.address, stop.write, stop.lane) == ("memory-fault", address_of(0) + 4, False, 1)


def test_a_wide_scalar_load_may_pass_the_end_only_with_words_that_go_unused(optimized):
    stop = outcome(optimized, "sum_of_four", 1, 1, np.zeros(1), np.zeros(3))
    assert (stop.kind, stop.address, stop.size) == ("memory-fault", address_of(1), 32)
    assert outcome(optimized, "sum_of_three", 1, 1, ints(1), ints(3)) is None


@pytest.mark.parametrize("pointer", [0, -4096])
def test_wild_pointers(code, pointer):
    stop = outcome(code, "scale", 64, 64, pointer, floats(64))
    assert (stop.kind, stop.address, stop.lane) == ("memory-fault", pointer % 2**64, 0)


def test_the_first_bad_lane_is_named(code):
    indices = ints(256)
    indices[[70, 200]] = 16, -1
    stop = outcome(code, "gather", 256, 128, indices, floats(16), floats(256))
    assert (stop.address, stop.workitem, stop.lane) == (address_of(1) + 64, (70, 0, 0), 6)


def test_a_scalar_load_out_of_bounds(optimized):
    stop = outcome(optimized, "gather_by_group", 4 * 64, 64, ints(3), floats(1))
    assert (stop.instruction[:6], stop.address, stop.workgroup) == ("s_load", address_of(0) + 12, (3, 0, 0))


def test_a_write_to_read_only_memory(optimized):
    stop = outcome(optimized, "scale", 1, 1, floats(1), CODE)
    assert (stop.kind, stop.address, stop.write) == ("memory-fault", CODE, True)


def test_an_lds_overrun_stops_the_run_only_when_asked(code):
    stop = outcome(code, "lds_overrun", 64, 64, ints(64), 1, check_lds=True)
    assert (stop.kind, stop.address, stop.limit, stop.lane) == ("lds-overrun", 256, 256, 63)
    out = ints(64) + 1
    assert outcome(code, "lds_overrun", 64, 64, out, 100) is None
    assert not out.any()


def test_lds_that_was_never_asked_for_reads_as_zero():
    code = compile_kernels("KERNEL k(int* out) { extern SHARED volatile int x[]; x[ITEM] = 5; out[ITEM] = x[ITEM]; }")
    out = ints(64) + 1
    assert outcome(code, "k", 64, 64, out) is None
    assert not out.any()


def test_a_stack_overflow(code):
    stop = outcome(code, "overflow_stack", 1, 1, ints(1))
    assert stop.kind == "scratch-overrun"
    assert stop.address + stop.size > stop.limit


def test_a_trap_names_its_lane(code):
    assert outcome(code, "trap_at", 512, 256, 512) is None
    stop = outcome(code, "trap_at", 512, 256, 321)
    assert (stop.kind, stop.trap_id, stop.workgroup, stop.workitem) == ("trap", 2, (1, 0, 0), (65, 0, 0))


def test_a_call_to_nowhere(optimized):
    stop = outcome(optimized, "call", 1, 1, 0x1000)
    assert (stop.kind, stop.address, stop.pc) == ("memory-fault", 0x1000, 0x1000)


def test_an_illegal_instruction(optimized):
    assert outcome(optimized, "illegal", 1, 1).kind == "illegal-instruction"


@pytest.mark.parametrize(("kernel", "text"), [("unsupported", "v_cubeid_f32"), ("unsupported_form", "idxen")])
def test_a_missing_instruction_is_blamed_on_gpudiag(optimized, kernel, text):
    stop = outcome(optimized, kernel, 1, 1)
    assert stop.kind == "unsupported"
    assert text in str(stop)
    assert "gap in gpudiag" in str(stop)


def test_a_hang_yields_and_says_where_it_is(optimized):
    run = start(optimized, "spin", 64, 64, ints(1))
    assert not any(run.advance(0.001) for _ in range(5))
    assert optimized.function_at(run.where() - CODE).name == "spin"


def test_new_code_at_an_old_address_is_decoded_again():
    memory = Memory()
    for value in (11, 22, 11):
        out = ints(1)
        code = compile_kernels(f"KERNEL k(int* out) {{ *out = {value}; }}")
        assert outcome(code, "k", 1, 1, out, memory=memory) is None
        assert out[0] == value


def test_a_missing_descriptor_is_a_fault():
    run = Run(Memory(), bytes(64), "gfx90a")
    assert run.advance()
    assert run.stop.kind == "memory-fault"


def test_other_processors_are_refused():
    with pytest.raises(GpudiagError, match="cannot run gfx1100"):
        Run(Memory(), bytes(64), "gfx1100")


def test_a_launch_that_no_gpu_would_start_is_refused(optimized):
    with pytest.raises(GpudiagError, match="4,294,967,296 work-items"):
        start(optimized, "illegal", (2048, 2048, 1024), (2048, 2048, 1024))


def test_unknown_data_alone_stops_nothing(code):
    assert outcome(code, "scale", 1000, 256, floats(1000), floats(1000), unknown=(0, 1)) is None
    assert outcome(code, "gather", 100, 64, ints(100), floats(1), floats(100), unknown=(1, 2)) is None


@pytest.mark.parametrize(
    ("kernel", "buffers"),
    [
        ("gather", 3),
        ("gather_by_group", 2),
        ("through_lds", 2),
        ("through_memory", 3),
        ("through_lanes", 2),
        ("through_carry", 2),
    ],
)
def test_an_address_made_from_unknown_data(code, kernel, buffers):
    arguments = [ints(256) for _ in range(buffers)]
    assert outcome(code, kernel, 128, 128, *arguments, unknown=(buffers - 1,)) is None
    assert outcome(code, kernel, 128, 128, *arguments, unknown=(0,)).kind == "unknown-address"


def test_a_branch_on_unknown_data(code):
    assert outcome(code, "count_down", 64, 64, ints(64), unknown=(0,)).kind == "unknown-branch"


def test_other_groups_go_on_to_a_fault_that_is_certain(code):
    stop = outcome(code, "branch_then_overrun", 600 * 64, 64, ints(600 * 64), 599, unknown=(0,))
    assert (stop.kind, stop.workgroup, stop.lane) == ("memory-fault", (599, 0, 0), 63)
