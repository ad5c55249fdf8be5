"""Dispatch packets written straight into an HSA queue, as HCC did. Nothing checks them before the GPU does."""

import ctypes
import struct
from ctypes import byref, c_uint32, c_uint64, c_void_p
from typing import Any

from gpudiag.samples._hip import HipError, Kernel, Shape, as_ctypes, check, hip, malloc, three_dimensions

_RING_PACKETS = 1024
_KERNARG_BYTES = 512
_IN_ORDER = 1 << 8 | 2 << 9 | 2 << 11  # the barrier bit, and system-wide fences
_DISPATCH, _BARRIER = 2, 3
_AGENT_DEVICE, _GPU = 17, 1
_KERNEL_OBJECT, _GROUP_SEGMENT_SIZE, _PRIVATE_SEGMENT_SIZE = 22, 13, 14
_NO_LIMIT = 0xFFFFFFFF


class HsaQueue:
    """A queue on the first GPU. `launch` gathers packets, and `run` submits them in one batch and waits."""

    def __init__(self) -> None:
        check(hip.hipInit(0))
        self._hsa = ctypes.CDLL("libhsa-runtime64.so.1")  # the copy that HIP has loaded
        self._agent = self._first_gpu()
        self._queue = self._make("queue_create", self._agent, _RING_PACKETS, 0, None, None, _NO_LIMIT, _NO_LIMIT)
        self._ring, self._doorbell = (c_uint64.from_address(self._queue.value + offset) for offset in (8, 16))
        self._kernargs = malloc(_RING_PACKETS * _KERNARG_BYTES, "B", host=True)
        self._executables: dict[bytes, c_uint64] = {}
        self._packets: list[bytes] = []

    def launch(self, kernel: Kernel, grid: Shape, block: Shape, *arguments: Any, lds: int = 0) -> None:
        """As `_hip.launch`, except that an `int` has 32 bits."""
        groups, sizes = three_dimensions(grid), three_dimensions(block)
        values = [as_ctypes(argument, ctypes.c_int32) for argument in arguments]
        kernarg = b""
        for value in values:
            kernarg += bytes(-len(kernarg) % ctypes.alignment(value)) + bytes(value)
        kernarg += bytes(-len(kernarg) % 8) + struct.pack("<3I3H46xH", *groups, *sizes, 3)  # the hidden arguments
        address = self._kernargs.at(len(self._packets) * _KERNARG_BYTES)
        ctypes.memmove(address, kernarg.ljust(_KERNARG_BYTES, b"\0"), _KERNARG_BYTES)
        code, static_lds, scratch = self._describe(kernel)
        work_items = [count * size for count, size in zip(groups, sizes, strict=True)]
        fields = (*sizes, *work_items, scratch, static_lds + lds, code, address.value)
        self._packets.append(struct.pack("<HH3H2x3IIIQQ16x", _IN_ORDER | _DISPATCH, 3, *fields))
        if len(self._packets) == _RING_PACKETS // 2:
            self.run()

    def run(self) -> None:
        done = self._make("signal_create", c_uint64(1), 0, None)
        packets, self._packets = [*self._packets, struct.pack("<H54xQ", _IN_ORDER | _BARRIER, done.value)], []
        first = self._hsa.hsa_queue_add_write_index_relaxed(self._queue, c_uint64(len(packets)))
        for index, packet in reversed(list(enumerate(packets, first))):  # the first header releases the batch
            slot = self._ring.value + index % _RING_PACKETS * len(packet)
            ctypes.memmove(slot + 4, packet[4:], len(packet) - 4)
            c_uint32.from_address(slot).value = int.from_bytes(packet[:4], "little")
        self._hsa.hsa_signal_store_screlease(self._doorbell, c_uint64(first + len(packets) - 1))
        while self._hsa.hsa_signal_wait_scacquire(done, 0, c_uint64(0), c_uint64(-1), 0):
            pass
        self._call("signal_destroy", done)

    def _describe(self, kernel: Kernel) -> list[int]:
        if kernel.image not in self._executables:
            reader = self._make("code_object_reader_create_from_memory", kernel.image, c_uint64(len(kernel.image)))
            executable = self._executables[kernel.image] = self._make("executable_create_alt", 1, 0, None)
            self._call("executable_load_agent_code_object", executable, self._agent, reader, None, None)
            self._call("executable_freeze", executable, None)
        name = kernel.symbol + b".kd"
        symbol = self._make("executable_get_symbol_by_name", self._executables[kernel.image], name, byref(self._agent))
        wanted = (_KERNEL_OBJECT, _GROUP_SEGMENT_SIZE, _PRIVATE_SEGMENT_SIZE)
        return [self._make("executable_symbol_get_info", symbol, info).value for info in wanted]

    def _first_gpu(self) -> c_uint64:
        agents: list[c_uint64] = []

        def note(agent: int, _: object) -> int:
            agents.append(c_uint64(agent))
            return 0

        self._call("iterate_agents", ctypes.CFUNCTYPE(ctypes.c_int, c_uint64, c_void_p)(note), None)
        return next(agent for agent in agents if self._make("agent_get_info", agent, _AGENT_DEVICE).value == _GPU)

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._hsa, f"hsa_{name}")(*arguments):
            raise HipError(f"hsa_{name} returned {status:#x}")

    def _make(self, name: str, *arguments: Any) -> c_uint64:
        """For calls whose last parameter receives the result."""
        result = c_uint64()
        self._call(name, *arguments, byref(result))
        return result
