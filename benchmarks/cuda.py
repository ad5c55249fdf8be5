"""What recording adds to a PyTorch training step on an NVIDIA GPU, beside the two usual ways to find a bad kernel.

Every mode's processes stay alive and take turns, so that drift in the machine falls on all alike.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import PROGRAMS, show

PROGRAM = [sys.executable, str(PROGRAMS / "training_step.py")]
PROCESSES, ROUNDS, STEPS = 4, 12, 5
BLOCKING, SANITIZER = "CUDA_LAUNCH_BLOCKING=1", "compute-sanitizer"


def start(prefix: list[str], **variables: str) -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    worker = subprocess.Popen([*prefix, *PROGRAM], stdin=pipe, stdout=pipe, text=True, env=os.environ | variables)
    print(2, file=worker.stdin, flush=True)  # to warm up
    return worker


def answer(worker: subprocess.Popen[str]) -> list[float]:
    return [float(word) for word in next(line for line in worker.stdout if line.startswith("TIMES")).split()[1:]]


def time_modes(modes: dict[str, list[subprocess.Popen[str]]]) -> dict[str, list[float]]:
    """The median seconds of a step and of a tiny launch."""
    turns = [(name, worker) for name, workers in modes.items() for worker in workers]
    samples = {name: [] for name in modes}
    for _, worker in turns:
        answer(worker)
    for name, worker in turns * ROUNDS:
        print(1 if name == SANITIZER else STEPS, file=worker.stdin, flush=True)
        samples[name].append(answer(worker))
    for _, worker in turns:
        worker.stdin.close()
    assert not any(worker.wait() for _, worker in turns)
    for name, rows in samples.items():
        print(f"{name}: steps of", *(f"{row[0] * 1e3:.2f}" for row in rows), "ms", file=sys.stderr)
    return {name: [statistics.median(column) for column in zip(*rows, strict=True)] for name, rows in samples.items()}


def recorded(folder: Path) -> list[str]:
    return [sys.executable, "-m", "gpudiag", "run", "-o", tempfile.mkdtemp(dir=folder), "--"]


def main() -> None:
    if not shutil.which("nvidia-smi"):
        return print("benchmarks.cuda needs an NVIDIA GPU, and PyTorch", file=sys.stderr)
    names = subprocess.check_output(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], text=True)
    gpu = names.splitlines()[0]
    with tempfile.TemporaryDirectory() as folder:
        modes = {
            "bare": [start([]) for _ in range(PROCESSES)],
            "gpudiag": [start(recorded(Path(folder))) for _ in range(PROCESSES)],
            BLOCKING: [start([], CUDA_LAUNCH_BLOCKING="1")],
        }
        if shutil.which(SANITIZER):
            modes[SANITIZER] = [start([SANITIZER])]
        times = time_modes(modes)
    bare, ours = times.pop("bare"), times.pop("gpudiag")
    added, allowed = ours[0] - bare[0], (times[BLOCKING][0] - bare[0]) / 10
    peers = ", ".join(f"{name} +{(step - bare[0]) * 1e3:,.1f} ms" for name, (step, _) in times.items())
    task = f"training step of {bare[0] * 1e3:.2f} ms, {gpu}"
    show(task, f"{added * 1e3:+.2f} ms", peers, "a tenth of what blocking adds", added <= allowed)
    show(task, f"{added / bare[0]:+.1%}", "", "3%", added <= 0.03 * bare[0])
    peers = ", ".join(f"{name} +{(launch - bare[1]) * 1e6:,.1f} µs" for name, (_, launch) in times.items())
    return show(f"tiny launch of {bare[1] * 1e6:.1f} µs", f"{(ours[1] - bare[1]) * 1e6:+.1f} µs", peers)


if __name__ == "__main__":
    main()
