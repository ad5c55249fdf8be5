"""launch_loop.hip from Python, twenty frames deep: python launch_loop.py COUNT."""

import ctypes
import sys
import time
from collections.abc import Callable

from gpudiag.samples import _hip

BURST = 1000
SOURCE = """extern "C" __global__ void scale_add(float *out, const float *a, const float *b, float scale, long count) {
    if (threadIdx.x < count) out[threadIdx.x] = scale * a[threadIdx.x] + b[threadIdx.x];
}"""


def launches(count: int, depth: int) -> float:
    if depth:
        return launches(count, depth - 1)
    (kernel,) = _hip.build(SOURCE, "scale_add")
    pool = _hip.malloc(1 << 18).value or 0
    values = (ctypes.c_uint64 * 5)(pool, pool, pool, 0x3F800000, 256)
    pointers = (ctypes.c_void_p * 5)(*(ctypes.addressof(values) + 8 * index for index in range(5)))
    launch: Callable[..., object] = _hip.hip.hipModuleLaunchKernel
    function, address = kernel.function, ctypes.addressof(pointers)
    spent = 0
    for first in range(-BURST, count, BURST):
        start = time.thread_time_ns()
        for index in range(BURST):
            values[0] = pool + 4 * index
            launch(function, 4, 1, 1, 256, 1, 1, 0, None, address, None)
        spent += (time.thread_time_ns() - start) * (first >= 0)
        _hip.synchronize()
    return spent / count


if __name__ == "__main__":
    print(launches(int(sys.argv[1]), depth=18))
