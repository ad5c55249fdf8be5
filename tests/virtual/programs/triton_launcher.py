"""A Triton kernel through Triton's own launcher, which finds HIP by hipGetProcAddress. It needs no PyTorch."""

import ctypes
import sys

import numpy as np
import triton
import triton.language as tl
from triton.backends.amd.driver import HIPDriver
from triton.backends.driver import GPUDriver

ROWS, COLUMNS = 5, 100
hip = ctypes.CDLL("libamdhip64.so")


class Buffer:
    dtype = tl.float32

    def __init__(self, array):
        self.address, self.size = ctypes.c_void_p(), ctypes.c_size_t(array.nbytes)
        assert hip.hipMalloc(ctypes.byref(self.address), self.size) == 0
        assert hip.hipMemcpyHtoD(self.address, array.ctypes.data_as(ctypes.c_void_p), self.size) == 0

    def data_ptr(self):
        return self.address.value

    def read(self):
        array = np.empty((ROWS, COLUMNS), np.float32)
        assert hip.hipMemcpyDtoH(array.ctypes.data_as(ctypes.c_void_p), self.address, self.size) == 0
        return array


@triton.jit
def normalise(out, values, columns, block: tl.constexpr):
    column = tl.arange(0, block)
    at = tl.program_id(0) * columns + column
    row = tl.load(values + at, mask=column < columns, other=0.0)  # the load
    tl.store(out + at, row / tl.sum(row), mask=column < columns)


GPUDriver.__init__ = lambda self: None  # it imports PyTorch, for these two functions
driver = HIPDriver()
driver.get_current_device, driver.get_current_stream = lambda: 0, lambda device: 0
triton.runtime.driver.set_active(driver)

given = np.random.default_rng(0).random((ROWS, COLUMNS), np.float32)
arguments = Buffer(np.zeros_like(given)), Buffer(given), COLUMNS
kernel = normalise[(ROWS,)](*arguments, block=128)
np.testing.assert_allclose(arguments[0].read(), given / given.sum(1, keepdims=True), rtol=1e-5)
print("right", flush=True)

if sys.argv[1] == "overrun":
    normalise[(ROWS + 1,)](*arguments, block=128)
else:  # after two shapes that work, as in an autotuner's sweep, but nothing catches the error
    normalise[(ROWS,)](*arguments, block=128, num_warps=1)
    kernel.packed_metadata = (32, *kernel.packed_metadata[1:])
    normalise[(ROWS,)](*arguments, block=128)
arguments[0].read()
