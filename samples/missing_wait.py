"""A kernel that reads its offsets before another stream has written them.

It passes whenever kernels run one at a time. `gpudiag bisect` finds the launch that needs the wait, and
MISSING_WAIT_FIXED=1 adds it.
"""

import os

from gpudiag.samples._hip import build, download, launch, malloc, new_stream, synchronize, upload, wait_for

DEMO = {"shows": "memory-fault"}

SOURCE = """
__global__ void make_offsets(long* offsets) { offsets[threadIdx.x] = blockDim.x - 1 - threadIdx.x; }

__global__ void permute(float* out, const float* in, const long* offsets) {
    out[threadIdx.x] = in[offsets[threadIdx.x]];
}

__global__ void scale(float* data, float factor) { data[threadIdx.x] *= factor; }
"""
COUNT = 256
STALE = 1 << 33  # what the buffer held before


def main() -> None:
    make_offsets, permute, scale = build(SOURCE, "make_offsets", "permute", "scale")
    values, offsets, out = upload(range(COUNT)), upload([STALE] * COUNT, "q"), malloc(COUNT)
    planning, work = new_stream(), new_stream()
    for _ in range(3):
        launch(scale, 1, COUNT, values, 2.0, stream=work)
    launch(make_offsets, 1, COUNT, offsets, stream=planning)
    if os.environ.get("MISSING_WAIT_FIXED") == "1":
        wait_for(planning, on=work)
    launch(permute, 1, COUNT, out, values, offsets, stream=work)
    synchronize(work)
    print("first values:", download(out)[:4])


if __name__ == "__main__":
    main()
