"""Blanks private strings inside code, in place, so that it still loads, disassembles and replays."""

import re
import struct

from gpudiag.capture.redaction import Redactor
from gpudiag.codeobject import elf, offload
from gpudiag.codeobject.blob import Blob
from gpudiag.codeobject.compression import Decompressor

# Bitcode's strings are not aligned to bytes, so none can be found in it. The bundle has its text instead.
_ZEROED = (".llvmbc", ".llvmcmd", ".llvm.offloading", ".llvm.lto", ".zdebug", ".nv_debug_ptx_txt", ".debug_macinfo")
_NUMBERS = ("SHT_SYMTAB", "SHT_DYNSYM", "SHT_RELA", "SHT_REL", "SHT_HASH", "SHT_GNU_HASH", "SHT_DYNAMIC", "SHT_NOBITS")
_STRING_TABLES = (".debug_str", ".debug_line_str")
_INLINE_SOURCE = re.compile(rb"(?<![\t-\r -~\x80-\xff])[\t-\r -~\x80-\xff]{40,}+(?=\0)")
_SOURCE_IS_INLINE = b"\x81\x40\x08"  # DW_LNCT_LLVM_source, as a DW_FORM_string

_QUOTED = re.compile(rb'"([^"\n]*)"')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|\\)")
_NEEDS_ESCAPE = re.compile(rb"[^ !#-\[\]-~]")
_EMBEDDED_SOURCE = re.compile(rb', source: "[^"\n]*"')
_MACRO_VALUE = re.compile(rb'(?m)^(!\d+ = !DIMacro\(.*?), value: "[^"\n]*"')
_EMBEDDED_MODULE = re.compile(rb"(?m)^@llvm\.(?:embedded\.module|cmdline) = .*$")
_PTX_DEBUG = re.compile(rb"\.section\s+\.debug_\w+\s*\{[^}]*\}|(?<=\w), debug(?=\s*\n)")
# Not a possessive repeat: on a group, that misses matches before Python 3.11.5.
_PTX_COMMENT = re.compile(rb'(?m)^((?>(?:[^"/\n]|"[^"\n]*"|/(?!/))*))//.*$')
_PTX_BYTES = re.compile(rb"(\.[bus]8 [^=;\n]{1,2000}= *\{)([\d,\s]+)\}")


def blank_binary(data: bytes, redactor: Redactor, with_source: bool = False) -> bytes:
    """An ELF file for any GPU. Raises `ParseError` if its layout cannot be trusted."""
    file = elf.Elf(Blob(data, "the binary"))
    result = bytearray(len(data))  # what belongs to no section and no segment stays zero
    segments_at, sections_at = file.blob.unpack("<32xQQ", 0, "the ELF header")
    tables = [(0, 64), (segments_at, 56 * len(file.segments)), (sections_at, 64 * len(file.sections))]
    for start, size in tables:
        result[start : start + size] = file.blob.part(start, size, "a table").data
    for segment in file.segments if not file.sections else ():
        contents = bytes(file.blob.part(segment.offset, segment.file_size, "a segment").data)
        result[segment.offset : segment.offset + len(contents)] = redactor.blank(contents, "names")
    # A macro's text lies among the other strings of the debug information, and nothing there marks it.
    no_debug = not with_source and any(section.name == ".debug_macro" for section in file.sections)
    decompressor = Decompressor(len(data))
    for index, section in enumerate(file.sections):
        blob, offset = file.contents(section), section.offset
        if section.flags & elf.SHF_COMPRESSED:
            blob = decompressor.expand_section(blob, section.name)
            offset = len(result) + -len(result) % 8
            result += bytes(offset + len(blob) - len(result))
            flags = section.flags & ~elf.SHF_COMPRESSED
            struct.pack_into("<QQQQ", result, sections_at + 64 * index + 8, flags, 0, offset, len(blob))
        is_dropped = section.name.removeprefix(".nv.merc").startswith(_ZEROED) or (
            no_debug and ".debug_" in section.name
        )
        if not is_dropped and not blob.starts_with(offload.BITCODE):
            result[offset : offset + len(blob)] = _blank_section(section, bytes(blob.data), redactor, with_source)
    return bytes(result)


def blank_ir(text: bytes, redactor: Redactor, with_source: bool = False) -> bytes:
    """LLVM's or MLIR's text. Only strings and comments are touched: `%key = load` is no credential."""
    text = _EMBEDDED_MODULE.sub(b"", text)
    if not with_source:
        text = _MACRO_VALUE.sub(rb"\1", _EMBEDDED_SOURCE.sub(b"", text))
    text = re.sub(rb"(?m)^(?:;|//).*", lambda comment: redactor.blank(comment[0]), text)
    spelled = list(set(_QUOTED.findall(text)))
    raw = [_ESCAPE.sub(lambda found: b"\\" if found[1] == b"\\" else bytes([int(found[1], 16)]), s) for s in spelled]
    blanked, at, changed = redactor.blank(b"\0".join(raw)), 0, {}
    for spelling, string in zip(spelled, raw, strict=True):
        if (new := blanked[at : at + len(string)]) != string:
            changed[spelling] = _NEEDS_ESCAPE.sub(lambda found: b"\\%02X" % found[0][0], new)
        at += len(string) + 1
    return _QUOTED.sub(lambda found: b'"%s"' % changed.get(found[1], found[1]), text) if changed else text


def blank_ptx(text: bytes, redactor: Redactor, with_source: bool = False) -> bytes:
    """PTX spells its strings and its debug information as lists of numbers, and quotes source in comments."""

    def blank_numbers(found: re.Match[bytes]) -> bytes:
        data = bytes(int(number[:9]) & 0xFF for number in re.findall(rb"\d+", found[2]))
        return found[1] + ", ".join(map(str, redactor.blank(data))).encode() + b"}"

    text = _PTX_BYTES.sub(blank_numbers, _PTX_DEBUG.sub(b"", text))
    return redactor.blank(text if with_source else _PTX_COMMENT.sub(rb"\1", text))


def _blank_section(section: elf.Section, data: bytes, redactor: Redactor, with_source: bool) -> bytes:
    if section.flags & elf.SHF_EXECINSTR or section.type in _NUMBERS:
        return data
    # With -gembed-source, each whole file is one string.
    if not with_source and section.name in _STRING_TABLES and b"\n" in data:
        data = b"\0".join(b" " * len(string) if b"\n" in string else string for string in data.split(b"\0"))
    elif not with_source and section.name == ".debug_line" and _SOURCE_IS_INLINE in data:
        data = _INLINE_SOURCE.sub(_without_source, data)
    is_data = section.type == "SHT_PROGBITS" and section.flags & elf.SHF_ALLOC
    return redactor.blank(data, "data" if is_data else "names")


def _without_source(found: re.Match[bytes]) -> bytes:
    """A line program is made of such bytes too, but has no words and spaces."""
    is_source = b"\n" in found[0] and len(re.findall(rb"[a-z]{3} ", found[0][:4000])) > 2
    return b" " * len(found[0]) if is_source else found[0]
