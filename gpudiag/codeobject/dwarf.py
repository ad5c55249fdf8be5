"""Source lines and kernel parameters from DWARF. Damaged DWARF gives no answer, and never an error."""

import bisect
import contextlib
import inspect
import io
import posixpath
import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from elftools.dwarf.compileunit import CompileUnit
from elftools.dwarf.die import DIE
from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from gpudiag.codeobject import elf
from gpudiag.codeobject.compression import Decompressor
from gpudiag.codeobject.datatypes import Member
from gpudiag.codeobject.dwarf_types import TypeReader
from gpudiag.codeobject.dwarf_walk import Walker

_SECTIONS = ("info", "abbrev", "str", "str_offsets", "addr", "line", "line_str", "rnglists", "loclists")
_RELOCATION_SIZES = {3: 8, 6: 4}  # R_AMDGPU_ABS64, R_AMDGPU_ABS32
_ELFCOMPRESS_ZSTD = 2


class DebugInfo:
    def __init__(self, file: elf.Elf) -> None:
        sections: dict[str, Any] = dict.fromkeys(inspect.signature(DWARFInfo).parameters)
        sections["config"] = DwarfConfig(little_endian=True, machine_arch="AMDGPU", default_address_size=8)
        decompressor = Decompressor(len(file.blob))
        for name in _SECTIONS:
            if section := file.section(f".debug_{name}"):
                data = _section_bytes(file, section, decompressor)
                sections[f"debug_{name}_sec"] = DebugSectionDescriptor(io.BytesIO(data), section.name, 0, len(data), 0)
        self._dwarf = DWARFInfo(**sections)
        self._lock = threading.Lock()  # pyelftools seeks in shared streams

    def source_at(self, address: int) -> str | None:
        with self._lock:
            addresses, sources = self._lines
        index = bisect.bisect_right(addresses, address)
        return sources[index - 1] if index else None

    def parameters(self, start: int, end: int) -> list[Member]:
        """Of the function whose code begins in this range."""
        with self._lock:
            index = bisect.bisect_left(self._functions, start, key=lambda function: function[0])
            if index == len(self._functions) or self._functions[index][0] >= end:
                return []
            _, walker, function = self._functions[index]
            try:
                return TypeReader(walker).parameters(function)
            except Exception:  # pyelftools reports damage with exceptions of every kind
                return []

    @cached_property
    def _functions(self) -> list[tuple[int, Walker, DIE]]:
        found = []
        with contextlib.suppress(Exception):  # the units before the damage still serve
            for unit in self._dwarf.iter_CUs():
                walker = Walker(unit)
                found += [(int(die.attributes["DW_AT_low_pc"].value), walker, die) for die in walker.functions()]
        return sorted(found, key=lambda function: function[0])

    @cached_property
    def _lines(self) -> tuple[list[int], list[str | None]]:
        rows: list[tuple[int, bool, str | None]] = []
        with contextlib.suppress(Exception):  # the units before the damage still serve
            for unit in self._dwarf.iter_CUs():
                rows += list(self._line_rows(unit))
        rows.sort(key=lambda row: row[:2])  # where one sequence ends and the next begins, the end comes first
        return [row[0] for row in rows], [row[2] for row in rows]

    def _line_rows(self, unit: CompileUnit) -> Iterator[tuple[int, bool, str | None]]:
        program = self._dwarf.line_program_for_CU(unit)
        if program is None:
            return
        files = _file_names(unit, program.header)
        sequence: dict[int, str | None] = {}
        for entry in program.get_entries():
            if (state := entry.state) is None:
                continue
            if not state.end_sequence:
                sequence[state.address] = f"{files[state.file]}:{state.line}" if state.line else None
                continue
            if 0 not in sequence:  # the linker moves discarded code to address 0
                yield from ((address, True, source) for address, source in sequence.items() if address < state.address)
                yield state.address, False, None
            sequence = {}


def _file_names(unit: CompileUnit, header: Any) -> list[str]:
    attribute = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
    root = attribute.value if attribute else b""
    unnumbered = [b""] * (header.version < 5)  # before DWARF 5, files and directories count from 1
    folders = [posixpath.join(root, folder) for folder in [*unnumbered, *(header.include_directory or ())]]
    if header.version >= 5:
        folders[0] = header.include_directory[0]
    paths = [posixpath.join(folders[file.dir_index], file.name) for file in header.file_entry]
    return [posixpath.normpath(path).decode(errors="replace") for path in unnumbered + paths]


def _section_bytes(file: elf.Elf, section: elf.Section, decompressor: Decompressor) -> bytes:
    """pyelftools handles neither zstd sections nor AMDGPU relocations."""
    blob = file.contents(section)
    if section.flags & elf.SHF_COMPRESSED:
        (method,) = blob.unpack("<I20x", 0, f"section {section.name}")
        blob, _ = decompressor.expand(blob.rest(24), "zstd" if method == _ELFCOMPRESS_ZSTD else "zlib")
    if file.type != elf.ET_REL:
        return bytes(blob.data)
    data = bytearray(blob.data)
    for place, kind, symbol, addend in file.relocations_of(section):
        if (size := _RELOCATION_SIZES.get(kind)) and place + size <= len(data):
            data[place : place + size] = ((symbol.address + addend) % (1 << 8 * size)).to_bytes(size, "little")
    return bytes(data)
