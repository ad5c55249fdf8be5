"""Loads PTX text through the driver alone, and launches it with its arguments in one buffer."""

import ctypes
import struct
import sys
from ctypes import byref, c_size_t, c_void_p

PTX = b"""
.version 7.0
.target sm_50
.address_size 64
.visible .entry store_at(.param .u32 value, .param .u64 address) {
    .reg .b32 %r; .reg .b64 %rd;
    ld.param.u32 %r, [value];
    ld.param.u64 %rd, [address];
    st.global.u32 [%rd], %r;
    ret;
}
"""

cuda = ctypes.CDLL("libcuda.so.1")
context, module, function = c_void_p(), c_void_p(), c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuModuleLoadData(byref(module), PTX) == cuda.cuModuleGetFunction(byref(function), module, b"store_at") == 0
packed, size = ctypes.create_string_buffer(struct.pack("I4xQ", 7, 4096)), c_size_t(16)
extra = (c_void_p * 5)(1, ctypes.addressof(packed), 2, ctypes.addressof(size), 0)
truth = {"kind": "memory-fault", "confidence": "proved", "kernel": "store_at", "arguments": [7, 4096]}
print("EXPECT", truth | {"line": sys._getframe().f_lineno + 1}, flush=True)
cuda.cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, None, None, extra)
sys.exit(cuda.cuCtxSynchronize() != 0)
