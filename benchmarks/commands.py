"""The commands that make and read a capture, and the Python API, from a hundred dispatches to ten million."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import ABORTED, GPUDIAG, hipcc, measure, show
from gpudiag.virtual.gpu import VirtualGpu
from gpudiag.virtual.runtime import runtime_environment
from gpudiag.virtual.settings import VirtualSettings

GPU = "gfx90a,execute=no"
API = "import gpudiag, sys; gpudiag.diagnose(gpudiag.open_capture(sys.argv[1]))"
RECIPE = {"AMD_SERIALIZE_KERNEL": "3", "AMD_LOG_LEVEL": "3"}


def start_up(folder: Path) -> None:
    helped = measure([GPUDIAG, "--help"], runs=11)
    bare = measure([sys.executable, "-c", ""], runs=11)
    show("`--help`", helped, f"bare Python: {bare}", "under 100 ms", helped.seconds < 0.1)
    show("`run -- true`", measure([GPUDIAG, "run", "true"], cwd=folder))
    for command in ("env", "doctor", "demo"):
        show(f"`{command}`", measure([GPUDIAG, command], cwd=folder))


def find_the_kernel(program: Path, environment: dict[str, str]) -> None:
    """From the start of the program to the name of the kernel, beside the recipe in HIP's debugging guide."""
    command = [str(program), "50000"]
    ours = measure([GPUDIAG, "run", "--virtual", GPU, *command], 3, ABORTED, env=environment, cwd=program.parent)
    start = time.perf_counter()
    with VirtualGpu(VirtualSettings.parse(GPU)) as gpu, (program.parent / "log").open("wb") as log:
        subprocess.run(command, env=gpu.environment(environment | RECIPE), stderr=log, check=False)
    recipe = time.perf_counter() - start
    show("`run`, 50,000 launches, to the verdict", f"{ours.seconds:.2f} s", f"serialised and logged: {recipe:.2f} s")


def read_a_capture(program: Path, environment: dict[str, str], launches: int) -> None:
    capture = program.parent / str(launches)
    run = [GPUDIAG, "run", "-o", capture, "--virtual", GPU, program, str(launches)]
    measure(run, 1, ABORTED, env=environment | {"GPUDIAG_MAX_MB": "4096"})
    cost, size = measure([GPUDIAG, "report", capture]), f"{launches:,} dispatches"
    target = ("under 1 s and 200 MB", cost.seconds < 1 and cost.megabytes < 200) if launches == 10**6 else ()
    show(f"`report`, {size}", cost, "", *target)
    show(f"`gpudiag.diagnose`, {size}", measure([sys.executable, "-c", API, capture]))
    show(f"`report --markdown`, {size}", measure([GPUDIAG, "report", "--markdown", capture]))
    show(f"`dump`, {size}", measure([GPUDIAG, "dump", capture, "-o", program.parent / f"dump-{launches}"], 1))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        start_up(Path(name))
        program, environment = hipcc("fail_at_the_end", Path(name), "-g"), runtime_environment("6.3.3", os.environ)
        find_the_kernel(program, environment)
        for launches in (100, 10**6, 10**7):
            read_a_capture(program, environment, launches)


if __name__ == "__main__":
    main()
