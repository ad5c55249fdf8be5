"""What recording adds to each of 200,000 launches, beside HIP's own log: the launching thread's CPU time, and bytes."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import PROGRAMS, hipcc, show
from gpudiag.runner.variables import recording_variables
from gpudiag.virtual.gpu import VirtualGpu
from gpudiag.virtual.runtime import runtime_environment
from gpudiag.virtual.settings import VirtualSettings

LAUNCHES = 200_000
ROUNDS = 5


class PerLaunch(NamedTuple):
    microseconds: float
    bytes: float


def launch(command: list[str], base: dict[str, str], mode: str) -> PerLaunch:
    with tempfile.TemporaryDirectory() as name, VirtualGpu(VirtualSettings.parse("gfx90a,execute=no")) as gpu:
        directory = Path(name)
        environment = gpu.environment(base, command)
        if mode == "recorded":
            environment |= recording_variables(directory, environment)
        if mode == "logged":
            environment["AMD_LOG_LEVEL"] = "3"
        with (directory / "log").open("wb") as log:
            output = subprocess.check_output([*command, str(LAUNCHES)], env=environment, stderr=log)
        written = sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
    return PerLaunch(float(output) / 1000, written / LAUNCHES)


def compare(task: str, command: list[str], base: dict[str, str]) -> None:
    rounds = [[launch(command, base, mode) for mode in ("bare", "recorded")] for _ in range(ROUNDS)]
    bare, recorded = (statistics.median_low(column) for column in zip(*rounds, strict=True))
    logged = launch(command, base, "logged")
    ours, theirs = recorded.microseconds - bare.microseconds, logged.microseconds - bare.microseconds
    show(
        f"{task}: time added to a launch of {bare.microseconds:.2f} µs",
        f"{ours:.2f} µs",
        f"AMD_LOG_LEVEL=3: {theirs:.1f} µs",
        "at most 1/20",
        ours <= theirs / 20,
    )
    met = recorded.bytes <= logged.bytes / 4
    show(
        f"{task}: bytes per launch", f"{recorded.bytes:.0f}", f"AMD_LOG_LEVEL=3: {logged.bytes:.0f}", "at most 1/4", met
    )


def main() -> None:
    rocm_6 = runtime_environment("6.3.3", os.environ)
    if shutil.which("hipcc"):
        with tempfile.TemporaryDirectory() as directory:
            program = str(hipcc("launch_loop", Path(directory)))
            compare("C++, the system's ROCm", [program], dict(os.environ))
            compare("C++, ROCm 6.3.3", [program], rocm_6)
    compare("Python, 20 frames, ROCm 6.3.3", [sys.executable, str(PROGRAMS / "launch_loop.py")], rocm_6)


if __name__ == "__main__":
    main()
