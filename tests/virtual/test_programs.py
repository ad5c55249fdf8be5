"""Unmodified HIP programs on AMD's runtimes. The host knows each right answer."""

import signal
import sys

import pytest

from tests.support.scenarios import PROGRAMS, run_on
from tests.support.tools import DEBIAN

slow = pytest.mark.slow
ANSWERS = {
    "compute 1000": "999000",
    "round_trip 5000000": "5000000",
    "rectangle": str(sum(2 + 32 * row + column for row in range(5) for column in range(3))),
    "host_memory": "999 999 999",
    "two_gpus": "4032",
    "threads 3": "9900 9900 9900",
    "forks 2": "9900 9900 2016",
    "shares_memory": "2016",
    "closes_sockets": "9900 9999900000",
    "scratch": "60480",
    "two_streams 1": "2016",
    "spins 1": "launched 1",
    "prints 2": "lane 0 says hello lane 1 says hello",
    "exits_without_waiting 1000": "",
}
ERRORS = {
    "huge_block": "HSA_STATUS_ERROR_INVALID_ARGUMENT",
    "scratch 1": "HSA_STATUS_ERROR_OUT_OF_RESOURCES",
    "prints 1": "assertion `threadIdx.x < limit' failed",
    "stops 0": "HSA_STATUS_ERROR_EXCEPTION",
    "stops 1": "HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION",
    "stores_at 1000000000": "Memory access fault by GPU node-1",
    "faults_on_a_blocking_stream": "Memory access fault by GPU node-1",
    "stores_at 100000000000000000": "HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION",
}
RUNTIMES = ["6.3.3", pytest.param(DEBIAN, marks=slow)]


def words(result):
    assert result.returncode == 0, result.stderr
    return " ".join(result.stdout.split())


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("scenario", ANSWERS)
def test_results_are_right(scenarios, scenario, runtime):
    assert words(scenarios.run(scenario, "gfx90a,gpus=2", runtime)) == ANSWERS[scenario]


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("scenario", ERRORS)
def test_the_runtime_aborts_as_on_hardware(scenarios, scenario, runtime):
    result = scenarios.run(scenario, "gfx90a,vram=256M", runtime)
    assert result.returncode == -signal.SIGABRT
    assert ERRORS[scenario] in result.stdout + result.stderr


@slow
@pytest.mark.parametrize("runtime", [DEBIAN, "6.0.2", "6.1.0", "6.3.3"])
@pytest.mark.parametrize("gpu", ["gfx900", "gfx90a,errors=legacy", "gfx90a,read-index=lead,packets=eager"])
def test_every_runtime_on_both_error_paths(scenarios, gpu, runtime):
    assert words(scenarios.run("compute 1000", gpu, runtime)) == "999000"
    assert ERRORS["huge_block"] in scenarios.run("huge_block", gpu, runtime).stderr


@pytest.mark.parametrize("options", ["", "read-index=lag", "read-index=lead", "packets=eager"])
def test_rings_wrap(scenarios, options):
    assert words(scenarios.run("many_launches 40000", f"gfx90a,execute=no,{options}")) == "done"


def test_launch_checks_only_still_copies(scenarios):
    assert words(scenarios.run("round_trip 5000000", "gfx1030")) == "5000000"


def test_vram_is_finite_and_comes_back(scenarios):
    first, second = scenarios.run("fills_memory", "gfx90a,vram=1G,execute=no").stdout.splitlines()
    assert first == second
    assert first in ("15 hipErrorOutOfMemory", "16 hipErrorOutOfMemory")


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_missing_wait_between_streams_fails(scenarios, runtime):
    assert words(scenarios.run("two_streams 0", runtime=runtime)) == "0"


def test_an_overrun_inside_mapped_memory_passes_as_on_hardware(scenarios):
    assert words(scenarios.run("stores_at 1000")) == "24"


def test_mapped_memory_works_until_it_is_unmapped():
    result = run_on("gfx942", [sys.executable, PROGRAMS / "mapped_memory.py"])
    assert result.stdout == "2016\n"
    assert "Memory access fault" in result.stderr


@slow
@pytest.mark.parametrize("gpu", ["gfx900", "gfx942"])
def test_the_sample_computes_with_its_fallback(gpu, monkeypatch):
    monkeypatch.setenv("COLUMN_REDUCE_SIMPLE", "1")
    result = run_on(gpu, [sys.executable, "-m", "gpudiag.samples.column_reduce"])
    assert words(result) == "first column: sum 317.0 and mean 1.0"
