"""Names and source lines for the frames of a host stack."""

import os
from pathlib import Path

from gpudiag.codeobject.blob import ParseError, map_file
from gpudiag.codeobject.elf import Elf
from gpudiag.codeobject.names import demangle

_MOST_DWARF = 128 << 20  # it is copied into memory; a library with more gives function names only


def host_frames(path: str | os.PathLike[str], return_offsets: list[int]) -> list[tuple[str, str]]:
    """The function and `file:line` of each call, or "" for either. An offset is a return address less the load bias."""
    calls = [offset - 1 for offset in return_offsets]
    names: dict[int, str] = {}
    sources: dict[int, str | None] = {}
    try:
        if Path(path).is_file():
            file = Elf(map_file(Path(path)))
            names = file.function_names(calls)
            if file.section(".debug_line") and _dwarf_size(file) <= _MOST_DWARF:
                from gpudiag.codeobject.dwarf import DebugInfo

                debug_info = DebugInfo(file)
                sources = {call: debug_info.own_source_at(call) for call in calls}
    except (OSError, ValueError, ParseError):
        pass
    return [(demangle(names.get(call, "")), sources.get(call) or "") for call in calls]


def _dwarf_size(file: Elf) -> int:
    return sum(section.size for section in file.sections if section.name.startswith(".debug_"))
