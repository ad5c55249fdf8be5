"""A copy engine's queue. Its doorbell and read pointer count bytes, and never wrap."""

import struct

from gpudiag.errors import GpudiagError
from gpudiag.virtual.device import Device, gpu_clock
from gpudiag.virtual.memory import PageFault

_NOP, _COPY, _FENCE, _TRAP, _POLL, _ATOMIC, _FILL, _TIMESTAMP, _CACHE = 0, 1, 5, 6, 8, 10, 11, 13, 17
_WORDS = {_NOP: 1, _COPY: 7, _FENCE: 4, _TRAP: 2, _POLL: 6, _ATOMIC: 8, _FILL: 5, _TIMESTAMP: 3, _CACHE: 5}
_RECTANGLE, _RECTANGLE_WORDS = 4, 13
_COUNT_MASK = (1 << 30) - 1


class SdmaQueue:
    def __init__(self, device: Device, slot: int, ring: int, ring_bytes: int, read_pointer: int) -> None:
        self.device = device
        self.slot = slot
        self.suspended = False
        self._ring = device.memory.heap_offset(ring)
        self._ring_bytes = ring_bytes
        self._read_pointer = device.memory.heap_offset(read_pointer) // 8
        self._position = device.doorbells[slot] = 0

    def advance(self) -> bool:
        """Runs the commands that are ready, and says whether there were any."""
        start = self._position
        try:
            while self._position < self.device.doorbells[self.slot] and not (self.suspended or self.device.fault):
                command = self._next_command()
                if not self._run(command):
                    break
                self._position += len(command)
                self.device.memory.heap.u64[self._read_pointer] = self._position
        except PageFault as fault:
            self.device.raise_fault(fault)
        return self._position != start

    def _next_command(self) -> bytes:
        ring, at = self.device.memory.heap.bytes, self._ring + self._position % self._ring_bytes
        operation, variant = ring[at : at + 2]
        if operation not in _WORDS or (operation == _COPY and variant not in (0, _RECTANGLE)):
            raise GpudiagError(f"the virtual GPU lacks SDMA command {operation}.{variant}", "this is gpudiag's gap")
        words = _RECTANGLE_WORDS if (operation, variant) == (_COPY, _RECTANGLE) else _WORDS[operation]
        return bytes(ring[at : at + 4 * words])

    def _run(self, command: bytes) -> bool:
        """False if the command must wait."""
        memory, operation = self.device.memory, command[0]
        address = int.from_bytes(command[4:12], "little")
        if operation == _COPY and command[1] == _RECTANGLE:
            self._copy_rectangle(command)
        elif operation == _COPY:
            count, source, destination = struct.unpack("<4xI4xQQ", command)
            memory.copy(destination, source, (count & _COUNT_MASK) + 1)
        elif operation == _FILL:
            pattern, count = struct.unpack("<12x4sI", command)
            memory.fill(address, pattern, (count & _COUNT_MASK & ~3) + 4)
        elif operation == _FENCE:
            memory.heap.u32[memory.heap_offset(address) // 4] = int.from_bytes(command[12:], "little")
        elif operation == _TRAP:
            self.device.events.set(address & 0x0FFFFFFF)
        elif operation == _POLL and command[3] & 0x80:  # without that bit it polls a register
            value, mask = struct.unpack("<12xII4x", command)
            return bool(int.from_bytes(memory.read(address, 4), "little") & mask == value)
        elif operation == _ATOMIC:
            memory.heap.atomic_add(memory.heap_offset(address), int.from_bytes(command[12:20], "little", signed=True))
        elif operation == _TIMESTAMP:
            memory.write(address, gpu_clock().to_bytes(8, "little"))
        return True

    def _copy_rectangle(self, command: bytes) -> None:
        element = 1 << (command[3] >> 5)
        source, source_row, source_slice = self._surface(command[4:24], element)
        destination, destination_row, destination_slice = self._surface(command[24:44], element)
        width, height, depth = struct.unpack("<HHH2x", command[44:])
        for z in range((depth & 0x3FFF) + 1):
            for y in range(height + 1):
                self.device.memory.copy(
                    destination + z * destination_slice + y * destination_row,
                    source + z * source_slice + y * source_row,
                    (width + 1) * element,
                )

    def _surface(self, fields: bytes, element: int) -> tuple[int, int, int]:
        """The address of the corner, and the bytes from row to row and from slice to slice."""
        base, x, y, z_and_pitch, slice_pitch = struct.unpack("<QHHII", fields)
        pitch, z = divmod(z_and_pitch, 1 << (16 if self.device.chip.generation >= 12 else 13))
        row, plane = (pitch + 1) * element, (slice_pitch + 1) * element
        return base + x * element + y * row + z * plane, row, plane
