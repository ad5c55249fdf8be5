"""The virtual GPU, memcheck and replay, on a real HIP program. Needs hipcc.

No other tool replays an AMD GPU's dispatch, so each row stands beside the run that it saves or adds to.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import ABORTED, GPUDIAG, hipcc, measure, show

MILLION = 1_000_000


def main(folder: Path) -> None:
    program = hipcc("saxpy", folder, "-g")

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
