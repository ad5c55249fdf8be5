"""Of two ranks on two GPUs, rank 1 faults first; rank 0 only aborts when its peer has gone."""

import os
import subprocess
import sys

from gpudiag.samples._hip import build, check, hip, launch, malloc, synchronize

SOURCE = """
__global__ void fill_shard(float* shard, long offset) { shard[offset + threadIdx.x] = 1; }
"""
DEMO = {"shows": "memory-fault", "virtual": "gpus=2"}
SHARD = 1 << 20


def work(rank: int) -> None:
    check(hip.hipSetDevice(rank))
    [fill_shard] = build(SOURCE, "fill_shard")
    launch(fill_shard, 1, 64, malloc(SHARD), rank * SHARD)  # a global offset, into a local shard
    synchronize()


def main() -> None:
    """Under mpirun each rank just works. On its own, it starts them both."""
    if rank := os.environ.get("OMPI_COMM_WORLD_RANK"):
        work(int(rank))
    elif rank := os.environ.get("RANK"):
        work(int(rank))
        sys.stdin.read()  # rank 0 waits here for rank 1's output
        os.abort()
    else:
        command = [sys.executable, __file__]
        second = subprocess.Popen(command, env={**os.environ, "RANK": "1"}, stdout=subprocess.PIPE)
        first = subprocess.Popen(command, env={**os.environ, "RANK": "0"}, stdin=second.stdout)
        sys.exit(1 if second.wait() | first.wait() else 0)


if __name__ == "__main__":
    main()
