"""Ordinary compiled kernels give the answers that numpy does."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

from gpudiag.emulator import ForeignRegion
from tests.support.emulated import TARGETS, address_of, compile_kernels, launch, needs_compilers, start

pytestmark = needs_compilers
SOURCE = (Path(__file__).parent / "kernels/ordinary.hip").read_text()


@pytest.fixture(params=[(target, level) for target in TARGETS for level in ("-O0", "-O2")], ids="".join)
def code(request):
    return compile_kernels(SOURCE, *request.param)


@pytest.fixture
def optimized():
    return compile_kernels(SOURCE)


@pytest.mark.parametrize("n", [1, 63, 1000, 40_001])
def test_saxpy(code, n):
    x, y = np.random.default_rng(n).integers(-999, 999, (2, n)).astype(np.float32)
    expected = 2.5 * x + y
    launch(code, "saxpy", n + -n % 256, 256, n, 2.5, x, y)
    np.testing.assert_array_equal(y, expected)


def test_reduction_through_lds(code):
    values, sums = np.random.default_rng(0).integers(-999, 999, (37, 256), np.int32), np.zeros(37, np.int32)
    launch(code, "tree_sum", values.size, 256, values, sums)
    np.testing.assert_array_equal(sums, values.sum(1))


def test_a_barrier_does_not_wait_for_waves_that_ended(code):
    data = np.arange(3 * 128, dtype=np.int32).reshape(3, 128)
    expected = data[:, ::-1].copy()
    launch(code, "reverse_after_early_exit", 3 * 512, 512, data)
    np.testing.assert_array_equal(data, expected)


@pytest.mark.parametrize("workgroup", [(8, 4, 3), (5, 3, 1), (19, 11, 2)])
def test_three_dimensions_with_partial_groups(code, workgroup):
    out = np.zeros((7, 11, 19), np.uint32)
    launch(code, "coordinates", (19, 11, 7), workgroup, out, 19, 11)
    z, y, x = np.indices(out.shape)
    np.testing.assert_array_equal(out, x | y << 8 | z << 16)


def test_one_group_alone(optimized):
    out = np.zeros((7, 11, 19), np.uint32)
    run = start(optimized, "coordinates", (19, 11, 7), (8, 4, 3), out, 19, 11)
    run.keep_only((2, 1, 1))
    assert run.advance(60)
    assert np.count_nonzero(out) == np.count_nonzero(out[3:6, 4:8, 16:]) == 36


def test_loops_that_diverge(code):
    def count(n):
        return 0 if n == 1 else 1 + count(3 * n + 1 if n & 1 else n // 2)

    steps = np.zeros(320, np.int32)
    launch(code, "collatz", 320, 64, steps)
    assert steps.tolist() == [count(n) for n in range(1, 321)]


def test_recursion_and_function_pointers(code):
    out = np.zeros(384, np.int32)
    launch(code, "calls", 384, 128, out, stack=1024)
    assert out.tolist() == [(i % 7) ** 2 if i // 100 % 2 else (0, 1, 1, 2, 3, 5, 8)[i % 7] for i in range(384)]


def test_one_flat_access_reaches_three_spaces(code):
    out = np.zeros(256, np.int32)
    launch(code, "every_space", 256, 128, out)
    assert out.tolist() == [8000 + i * (2, 3, 1)[i % 128 % 3] for i in range(256)]


def test_indexed_registers(code):
    values, out = np.random.default_rng(0).integers(0, 999, (256, 16), np.int32), np.zeros(256, np.int32)
    launch(code, "indexed_registers", 256, 64, values, out)
    index = np.arange(256)
    chosen = values.ravel()[:256] & 15
    np.testing.assert_array_equal(out, np.where(chosen == index // 64, -1, values[index, chosen]))


@pytest.mark.parametrize("bins", [1, 32])
def test_atomics(code, bins):
    tickets, counters = np.zeros(256, np.uint32), np.zeros(bins, np.uint32)
    largest, total = np.zeros(1, np.uint64), np.zeros(1, np.float32)
    launch(code, "atomics", 256, 128, tickets, counters, largest, total, bins)
    assert (np.arange(256 // bins) == np.sort(tickets.reshape(-1, bins), 0).T).all()
    assert (counters == 256 // bins).all()
    assert (largest[0], total[0]) == (255 << 32 | sum(range(128)), 256)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_contended_float_atomics_take_one_round(target, dtype):
    values = np.random.default_rng(0).normal(size=(1000, 3)).astype(dtype)
    totals, found = np.zeros(3, dtype), np.zeros_like(values)
    run = start(compile_kernels(SOURCE, target), f"add_{dtype}", values.size, 256, values, totals, found)
    assert any(run.advance(0) for _ in range(5))  # each is one turn, and a loop ends a turn
    np.testing.assert_array_equal([*found, totals], [np.zeros(3), *values.cumsum(0)])


@pytest.mark.parametrize("direction", [1, -1])
def test_groups_that_wait_for_each_other_make_progress(optimized, direction):
    values = np.zeros(22, np.int32)
    values[::direction][0] = 1
    launch(optimized, "relay", 20 * 128, 128, values, direction)
    assert values[::direction][:21].tolist() == list(range(1, 22))


def test_a_grid_that_fills_the_gpu_can_synchronize(optimized):
    seen = np.zeros(208 * 1024, np.int32)
    launch(optimized, "grid_barrier", seen.size, 1024, np.zeros(1, np.int32), seen, 208)
    assert (seen == 208).all()


def test_cooperative_groups_synchronize_the_grid():
    values = np.arange(300 * 256, dtype=np.int32)
    expected = np.roll(values, -3 * 40000)
    launch(compile_kernels(SOURCE, "gfx900"), "rotate_grid", len(values), 256, values, len(values))
    np.testing.assert_array_equal(values, expected)


def test_a_kernel_waits_for_the_host(optimized):
    mailbox, interrupts = np.zeros(2, np.int32), []
    run = start(optimized, "ask_host", 64, 64, mailbox, on_interrupt=interrupts.append)
    assert not run.advance(60)
    assert (run.waiting, run.groups_done, interrupts) == (True, 0, [42])
    mailbox[0] = 5
    assert run.advance(60)
    assert (run.stop, run.groups_done, mailbox[1]) == (None, 1, 5 * 64)


def test_an_atomic_on_shared_memory_is_retried_when_the_host_gets_in_first(optimized):
    mailbox = np.array([1, 0], np.int32)
    host_updates = [1000]

    def compare_exchange(pointer, size, expected, desired):
        word = ctypes.c_uint32.from_address(pointer)
        word.value += host_updates.pop() if host_updates else 0
        matches = word.value == expected
        word.value = desired if matches else word.value
        return matches

    run = start(optimized, "ask_host", 64, 64, mailbox)
    run.memory.find(address_of(0)).shared = True
    run.memory.compare_exchange = compare_exchange
    assert run.advance(60)
    assert mailbox[1] == 1064


def test_memory_reached_through_callbacks(optimized):
    x, y = np.arange(100, dtype=np.float32), np.ones(100, np.float32)
    base, raw = address_of(3), memoryview(y).cast("B")

    def write(address, data):
        raw[address - base : address - base + len(data)] = data

    run = start(optimized, "saxpy", 128, 64, 100, 2.0, x, base)
    run.memory.add(ForeignRegion(base, y.nbytes, lambda address, size: bytes(raw[address - base :][:size]), write))
    assert run.advance(60)
    np.testing.assert_array_equal(y, 2 * x + 1)
