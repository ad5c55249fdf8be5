"""The virtual GPU, memcheck and replay, on a real HIP program. Needs hipcc.

No other tool replays an AMD GPU's dispatch, so each row stands beside the run that it saves or adds to.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import GPUDIAG, measure, show

SOURCE = """
#include <hip/hip_runtime.h>
#include <cstdlib>

__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}

// Arguments: elements allocated, elements used, and how many times.
int main(int, char** arguments) {
    int size = atoi(arguments[1]), n = atoi(arguments[2]);
    for (int round = atoi(arguments[3]); round > 0; round--) {
        float *x, *y;
        if (hipMalloc(&x, size * sizeof *x) || hipMalloc(&y, size * sizeof *y)) return 1;
        saxpy<<<(n + 255) / 256, 256>>>(2, x, y, n);
        if (hipFree(x) || hipFree(y)) return 1;
    }
}
"""
MILLION = 1_000_000
ABORTED = 134


def main(folder: Path) -> None:
    program = folder / "saxpy"
    (folder / "saxpy.hip").write_text(SOURCE)
    command = ["hipcc", "-g", "-O2", "--offload-arch=gfx90a", folder / "saxpy.hip", "-o", program]
    subprocess.run(command, env={**os.environ, "HIP_PLATFORM": "amd"}, check=True)

    def run(*options: str, size: int, used: int = 0, rounds: int = 1, status: int = 0) -> object:
        shutil.rmtree(folder / ".gpudiag", ignore_errors=True)
        workload = [program, *map(str, (size, used or size, rounds))]
        return measure([GPUDIAG, "run", "--virtual", *options, "--", *workload], runs=3, status=status, cwd=folder)

    def show_replay(task: str, baseline: object, *options: str, target: float = 0) -> None:
        cost = measure([GPUDIAG, "replay", *options], runs=3, cwd=folder)
        show(task, cost, baseline, f"{target} s" if target else "", cost.seconds < target if target else None)

    show(
        "run one empty launch on the virtual GPU",
        run("gfx90a", size=1),
        f"{run('gfx90a,execute=no', size=1)} unexecuted",
    )
    for label, size, rounds in (("a million elements", MILLION, 1), ("2,000 pairs of small buffers", 1000, 2000)):
        plain = run("gfx90a", size=size, rounds=rounds)
        show(f"memcheck saxpy, {label}", run("gfx90a", "--memcheck", size=size, rounds=rounds), f"{plain} unchecked")
    for size in (MILLION, 16 * MILLION):
        target = 1 if size == MILLION else 0
        whole = run("gfx90a", "--snapshot", "*saxpy*", size=size)
        show_replay(f"replay saxpy of {size:,}, snapshot", f"{whole} to run it", "--dispatch", "1", target=target)
        whole = run("gfx90a", "--memcheck", size=size, used=size + 1, status=ABORTED)
        show_replay(f"replay saxpy of {size:,} to a fault at its end", f"{whole} to run it", target=target)


if __name__ == "__main__":
    if not shutil.which("hipcc"):
        sys.exit("this benchmark needs hipcc")
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
