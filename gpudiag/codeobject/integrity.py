"""Whether a kernel's descriptor, metadata and code agree with each other."""

import struct

from gpudiag.codeobject.blob import ParseError
from gpudiag.codeobject.code_object import CodeObject
from gpudiag.codeobject.metadata import Kernel

_SIZES = struct.Struct("<III")  # LDS, scratch and kernarg, at the start of a descriptor
_EXECUTABLE = 1


def damage_in(code: CodeObject, kernel: Kernel) -> list[str]:
    """Each thing that is wrong, as a clause. Instructions are not decoded here."""
    try:
        descriptor, entry = code.descriptor(kernel), code.entry_address(kernel)
    except ParseError:
        return ["its descriptor is missing"]
    found = []
    code_segments = [segment for segment in code.segments if segment.flags & _EXECUTABLE]
    if code.segments and not any(0 <= entry - segment.address < segment.file_size for segment in code_segments):
        found.append(f"its entry point, {entry:#x}, lies outside the code")
    if code.version > 2:
        lds, scratch, kernarg = _SIZES.unpack_from(descriptor)
        sizes = [("LDS", lds, kernel.lds_bytes), ("scratch", scratch, kernel.scratch_bytes)]
        sizes += [("arguments", kernarg, kernel.kernarg_size)] if kernarg else []  # older compilers leave it 0
        found += [
            f"its descriptor gives {ours:,} bytes of {what} and its metadata {theirs:,}"
            for what, ours, theirs in sizes
            if ours != theirs
        ]
    return found
