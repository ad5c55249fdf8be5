"""A profiler that subscribes to CUPTI before or after the probe, and tears it down. Then a kernel fails."""

import ctypes
import os
import sys

cupti, heard, handle = ctypes.CDLL(sys.argv[1]), [], ctypes.c_void_p()
start_driver = ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection
word, number = ctypes.c_void_p, ctypes.c_int
callback = ctypes.CFUNCTYPE(None, word, number, number, word)(lambda user, domain, which, data: heard.append(which))

if sys.argv[2] == "after":
    start_driver()
for _ in range(2):
    assert cupti.cuptiSubscribe(ctypes.byref(handle), callback, None) == 0
    assert cupti.cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), callback, None) == 39
    start_driver()
    assert cupti.cuptiEnableCallback(1, handle, 1, 2) == 0
    cupti.leave_driver_call(1, 0), cupti.leave_driver_call(2, 0)
    assert cupti.cuptiEnableDomain(1, handle, 1) == 0
    cupti.leave_driver_call(1, 0)
    assert cupti.cuptiEnableDomain(0, handle, 1) == cupti.cuptiUnsubscribe(handle) == cupti.cuptiFinalize() == 0
cupti.leave_driver_call(1, 700)
print(heard)
