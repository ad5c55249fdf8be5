"""How long kernels take on the virtual GPU, through the real runtime. Needs hipcc and rocPRIM."""

import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.measure import GPUDIAG, hipcc, show

# The name that the program prints, the task, and the target in seconds.
TASKS = [
    ("saxpy", "saxpy, 1,048,576 elements", 1),
    ("reduce", "rocPRIM reduce, 100,000 elements", 5),
    ("atomics", "1,048,576 float atomicAdds to one address", None),
    ("multiply", "product of two 256 × 256 matrices", None),
    ("launches", "1,000 launches of one wave", None),
]


def timings(program: Path, *options: str) -> dict[str, float]:
    """Median seconds for each task. Each run is a new process, so decoding is counted."""
    runs = []
    for _ in range(5):
        command = [GPUDIAG, "run", "--virtual", "gfx90a", *options, "--", str(program)]
        output = subprocess.run(command, cwd=program.parent, capture_output=True, text=True, check=True).stdout
        runs.append(dict(line.split() for line in output.splitlines()))
    return {name: statistics.median(float(run[name]) for run in runs) for name in runs[0]}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        program = hipcc("interpreted", Path(folder), "-std=c++17")
        plain, checked = timings(program), timings(program, "--memcheck")
    for name, task, target in TASKS:
        ours = f"{plain[name] * 1000:,.0f} ms; {checked[name] * 1000:,.0f} ms with --memcheck"
        met = max(plain[name], checked[name]) <= target if target else None
        show(f"Interpreter: {task}", ours, "", f"{target} s" if target else "", met)


if __name__ == "__main__":
    main()
