"""An empty batch asks HSA to pin zero bytes: INVALID_ARGUMENT, with no kernel involved."""

import ctypes

from gpudiag.samples._hip import HipError, check, hip

DEMO = {"shows": "api-error", "harmless": True}


def main() -> None:
    check(hip.hipInit(0))
    hsa = ctypes.CDLL("libhsa-runtime64.so.1")
    staging, pinned = ctypes.create_string_buffer(32 * 1024), ctypes.c_void_p()
    for batch in (32, 7, 0):
        if status := hsa.hsa_amd_memory_lock(staging, ctypes.c_size_t(batch * 1024), None, 0, ctypes.byref(pinned)):
            raise HipError(f"status {status}")
        hsa.hsa_amd_memory_unlock(staging)


if __name__ == "__main__":
    main()
