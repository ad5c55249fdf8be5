"""Times a training step, and a tiny launch, each time that a count of steps arrives on stdin."""

import contextlib
import os
import statistics
import sys
import time

import torch

WIDTH, BATCH, SEQUENCE, TINY_LAUNCHES = 1024, 32, 256, 50
CORES = sorted(os.sched_getaffinity(0))[-3:]

layer = torch.nn.TransformerEncoderLayer(WIDTH, 16, 4 * WIDTH, batch_first=True, device="cuda", dtype=torch.bfloat16)
model = torch.nn.TransformerEncoder(layer, 6)
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(BATCH, SEQUENCE, WIDTH, device="cuda", dtype=torch.bfloat16)
small = torch.zeros(16, device="cuda")


def step():
    optimizer.zero_grad()
    model(batch).float().square().mean().backward()
    optimizer.step()


def tiny():
    for _ in range(TINY_LAUNCHES):
        small.add_(1)


def seconds(work):
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


for line in sys.stdin:
    steps, launches = (statistics.median(seconds(work) for _ in range(int(line))) for work in (step, tiny))
    # Once it has started, every mode runs on the same cores, as those of a shared machine differ in speed.
    for thread in os.listdir("/proc/self/task"):  # noqa: PTH208
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), CORES)
    print("TIMES", steps, launches / TINY_LAUNCHES, flush=True)
