"""One AMDGPU code object, of version 2 to 6. Each part is read when it is first asked for."""

import bisect
from functools import cached_property
from typing import TYPE_CHECKING

from gpudiag.codeobject import elf, metadata, targets
from gpudiag.codeobject.blob import Blob, ParseError
from gpudiag.codeobject.metadata import Kernel, Slot

if TYPE_CHECKING:
    from gpudiag.codeobject.dwarf import DebugInfo

__all__ = ["CodeObject", "Kernel", "Slot"]

_METADATA, _V2_METADATA, _V2_ISA = (b"AMDGPU", 32), (b"AMD", 10), (b"AMD", 3)
_V2_HEADER_SIZE = 256
_FEATURE_SETTINGS = (None, None, False, True)  # unsupported, any, off, on


class CodeObject:
    """Addresses are the file's own: add the load delta to get a device address. Damage raises `ParseError`."""

    def __init__(self, data: bytes | bytearray | memoryview, origin: str = "code object", offset: int = 0) -> None:
        blob = Blob(data, origin, offset)
        self.data, self.origin = blob.data, blob.origin
        self.elf = elf.Elf(blob)
        if self.elf.machine != elf.EM_AMDGPU:
            raise blob.error("not an AMDGPU code object")
        self.version = self.elf.abi_version + 2
        self.target = str(self._read_target())
        self.processor = self.target.partition(":")[0]
        self.architecture = targets.architecture(self.processor)
        # Names and types from outside the file, such as Triton's IR, by kernel name.
        self.declared_parameters: dict[str, list[tuple[str, str]]] = {}

    def _read_target(self) -> targets.Target:
        flags = self.elf.flags
        processor = targets.MACHINES.get(flags & 0xFF)
        if self.version >= 4:
            settings = _FEATURE_SETTINGS[flags >> 10 & 3], _FEATURE_SETTINGS[flags >> 8 & 3]
        else:
            settings = bool(flags & 0x200) or None, bool(flags & 0x100) or None
        return targets.Target(processor or self._noted_processor() or f"unknown-{flags & 0xFF:#x}", *settings)

    def _noted_processor(self) -> str | None:
        """For files older than the numbering of processors, and processors newer than our table."""
        for note in self._notes(_V2_ISA):
            return "gfx{}{}{:x}".format(*note.unpack("<4xIII", 0, "the ISA note"))
        return next(filter(None, map(metadata.read_processor, self._notes(_METADATA))), None)

    def _notes(self, wanted: tuple[bytes, int]) -> list[Blob]:
        return [note for owner, kind, note in self.elf.notes() if (owner, kind) == wanted]

    @cached_property
    def kernels(self) -> list[Kernel]:
        if self.version > 2:
            return [kernel for note in self._notes(_METADATA) for kernel in metadata.read_msgpack(note)]
        return [kernel for note in self._notes(_V2_METADATA) for kernel in metadata.read_yaml(note)] or [
            metadata.read_kernel_code(symbol.name, self.elf.at(symbol.address))
            for symbol in self.elf.symbols
            if symbol.type == elf.STT_AMDGPU_HSA_KERNEL
        ]

    @cached_property
    def _kernels_by_name(self) -> dict[str, Kernel]:
        return {kernel.name: kernel for kernel in self.kernels}

    def kernel(self, symbol: str) -> Kernel | None:
        """By mangled name, with or without `.kd`."""
        return self._kernels_by_name.get(symbol.removesuffix(".kd"))

    @cached_property
    def symbols(self) -> dict[str, elf.Symbol]:
        return {symbol.name: symbol for symbol in self.elf.symbols if symbol.defined and symbol.name}

    def descriptor_address(self, kernel: Kernel) -> int:
        """What a dispatch packet's `kernel_object` points at."""
        if kernel.symbol not in self.symbols:
            raise self.elf.blob.error(f"the symbol {kernel.symbol} is missing")
        return self.symbols[kernel.symbol].address

    def descriptor(self, kernel: Kernel) -> bytes:
        """The 64-byte kernel descriptor, or version 2's 256-byte `amd_kernel_code_t`."""
        size = 64 if self.version > 2 else _V2_HEADER_SIZE
        return self.read(self.descriptor_address(kernel), size)

    def entry_address(self, kernel: Kernel) -> int:
        if self.version > 2 and self.elf.type == elf.ET_REL and kernel.name in self.symbols:
            return self.symbols[kernel.name].address  # the descriptor's offset is filled in by the linker
        return self.descriptor_address(kernel) + int.from_bytes(self.descriptor(kernel)[16:24], "little", signed=True)

    @cached_property
    def functions(self) -> list[elf.Symbol]:
        """Kernels and device functions, in order of address."""
        found = (s for s in self.elf.symbols if s.defined and s.type in (elf.STT_FUNC, elf.STT_AMDGPU_HSA_KERNEL))
        return sorted(found, key=lambda symbol: symbol.address)

    def function_at(self, address: int) -> elf.Symbol | None:
        index = bisect.bisect_right(self.functions, address, key=lambda symbol: symbol.address)
        function = self.functions[index - 1] if index else None
        return function if function and address < self.end_of(function) else None

    def extent(self, kernel: Kernel) -> tuple[int, int]:
        """The start and end of a kernel's symbol, which in version 2 begins with the descriptor."""
        entry = self.entry_address(kernel)
        function = self.function_at(entry) or elf.Symbol(kernel.name, entry, 0, elf.STT_FUNC, defined=True)
        return function.address, self.end_of(function)

    def end_of(self, function: elf.Symbol) -> int:
        """Hand-written functions have no size, and reach to the next function or the end of the code."""
        end = function.address + len(self.elf.at(function.address))
        if function.size:
            return min(end, function.address + function.size)
        index = bisect.bisect_right(self.functions, function.address, key=lambda symbol: symbol.address)
        return min(end, self.functions[index].address) if index < len(self.functions) else end

    @cached_property
    def labels(self) -> dict[int, str]:
        """Names that hand-written code gives to places inside a function."""
        return {symbol.address: symbol.name for symbol in self.symbols.values() if symbol.type == elf.STT_NOTYPE}

    @property
    def variables(self) -> list[elf.Symbol]:
        """`__device__` and `__constant__` variables."""
        return [s for s in self.symbols.values() if s.type == elf.STT_OBJECT and not s.name.endswith(".kd")]

    @property
    def segments(self) -> list[elf.Segment]:
        """What a loader maps: `data[offset : offset + file_size]` at `address`, then zeros up to `memory_size`."""
        return [segment for segment in self.elf.segments if segment.type == elf.PT_LOAD]

    @property
    def relocations(self) -> list[elf.Relocation]:
        """What a loader patches."""
        return self.elf.dynamic_relocations()

    def read(self, address: int, size: int) -> bytes:
        return bytes(self.elf.at(address).part(0, size, f"the data at {address:#x}").data)

    @cached_property
    def debug_info(self) -> "DebugInfo | None":
        """None where DWARF is absent or unreadable."""
        try:
            if not self.elf.section(".debug_info"):
                return None
            from gpudiag.codeobject.dwarf import DebugInfo

            return DebugInfo(self.elf)
        except ParseError:
            return None

    def source_at(self, address: int) -> str | None:
        """The `file:line` of an instruction, where the line table has one; for a library's inlined code, of its use."""
        return self.debug_info.own_source_at(address) if self.debug_info else None
