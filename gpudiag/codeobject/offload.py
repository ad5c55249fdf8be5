"""The wrappers that compilers and packagers put around GPU code. Each function gives the parts of one wrapper."""

import re
import struct
from collections.abc import Iterator

import msgspec

from gpudiag.codeobject.blob import Blob

BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_BUNDLE = b"CCOB"
OFFLOAD_BINARY = b"\x10\xff\x10\xad"
ARCHIVE = b"!<arch>\n"
KPACK = b"KPAK"
BITCODE = b"BC\xc0\xde"
_COMPRESSED_HEADERS = {1: "<20x", 2: "<8xI12x", 3: "<8xQ16x"}  # by version; the field is the total size


def bundle_entries(bundle: Blob) -> tuple[list[tuple[int, int]], int]:
    """The offset and size of each device image, in order of their IDs, and the size of the bundle."""
    (count,) = bundle.unpack("<24xQ", 0, "the bundle header")
    if count > 4096:
        raise bundle.error(f"the bundle claims {count:,} entries")
    entries, at = [], 32
    for _ in range(count):
        offset, size, length = bundle.unpack("<QQQ", at, "a bundle entry")
        name = bytes(bundle.part(at + 24, length, "a bundle entry's ID").data[:256])
        at += 24 + length
        if size and not name.startswith(b"host-"):
            entries.append((name, offset, size))
    whole = [(offset, size) for _, offset, size in entries if offset + size <= len(bundle)]
    end = max([at] + [offset + size for offset, size in whole])
    if sum(size for _, size in whole) > end - at:
        raise bundle.error("the bundle's entries overlap")
    return [(offset, size) for _, offset, size in sorted(entries)], end


def compressed_bundle_stream(bundle: Blob) -> tuple[Blob, bool]:
    """The stream, and whether it is zstd and not zlib. In version 1 only the stream knows where it ends."""
    version, method = bundle.unpack("<4xHH", 0, "the compressed bundle's header")
    if version not in _COMPRESSED_HEADERS or method > 1:
        raise bundle.error(f"compressed bundle version {version}, method {method} is not known")
    (total,) = bundle.unpack(_COMPRESSED_HEADERS[version], 0, "the compressed bundle's header") or (len(bundle),)
    start = struct.calcsize(_COMPRESSED_HEADERS[version])
    return bundle.part(start, total - start, "the compressed bundle"), method == 1


def offload_binary_image(binary: Blob) -> tuple[Blob, int]:
    """The image, and the size of the wrapper."""
    version, size, entry = binary.unpack("<4xIQQ", 0, "the offload binary's header")
    if version != 1:
        raise binary.error(f"offload binary version {version} is not known")
    binary = binary.part(0, size, "the offload binary")
    offset, length = binary.unpack("<24xQQ", entry, "the offload binary's entry")
    return binary.part(offset, length, "the offload binary's image"), size


def archive_members(archive: Blob) -> Iterator[tuple[str, Blob]]:
    at, long_names = len(ARCHIVE), b""
    while at < len(archive):
        name, size = archive.unpack("16s32x10s2x", at, "an archive member's header")
        if not size.strip().isdigit():
            raise archive.error("an archive member has no size", at)
        member = archive.part(at + 60, int(size), "an archive member")
        at += 60 + len(member) + len(member) % 2
        if name.startswith(b"//"):
            long_names = bytes(member.data)
        elif numbered := re.fullmatch(rb"/(\d+) *", name):
            name = long_names[int(numbered[1]) : int(numbered[1]) + 256].partition(b"\n")[0]
        if name.strip() not in (b"/", b"//", b"/SYM64/"):
            yield name.rstrip(b"/ ").decode(errors="replace"), member


def bitcode_modules(data: Blob) -> Iterator[Blob]:
    """A linker lays the embedded bitcode of its inputs end to end. Each is a magic number, then blocks."""
    start, at = 0, len(BITCODE)
    while at + 8 <= len(data):
        opening, words = data.unpack("<II", at, "a bitcode block")
        if opening & 3 == 1:
            at += 8 + 4 * words
        elif following := re.compile(rb"\0*" + BITCODE).match(data.data, at):
            yield data.part(start, at - start, "bitcode")
            start, at = following.end() - len(BITCODE), following.end()
        else:
            break
    yield data.part(start, at - start, "bitcode")


class _KpackEntry(msgspec.Struct):
    ordinal: int


class _KpackBlob(msgspec.Struct):
    offset: int
    size: int


class _KpackContents(msgspec.Struct):
    toc: dict[str, dict[str, _KpackEntry]]
    compression_scheme: str = "none"
    blobs: list[_KpackBlob] = []
    zstd_offset: int = 0


class KpackReference(msgspec.Struct):
    """What a host file holds in place of its GPU code, once that has been split off."""

    kernel_name: str
    kpack_search_paths: list[str]


def kpack_reference(section: Blob) -> KpackReference:
    try:
        return msgspec.msgpack.decode(bytes(section.data).rstrip(b"\0"), type=KpackReference)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise section.error(f"the reference to kpack archives is damaged: {error}") from None


def kpack_entries(archive: Blob, binary: str | None = None) -> list[Blob]:
    """The images of one host binary, or of all. Each is a code object or a zstd frame."""
    version, at = archive.unpack("<4xIQ", 0, "the kpack header")
    if version != 1:
        raise archive.error(f"kpack version {version} is not known")
    try:
        contents = msgspec.msgpack.decode(archive.rest(at).data, type=_KpackContents)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise archive.error(f"the kpack's table of contents is damaged: {error}", at) from None
    if contents.compression_scheme == "none":
        images = [archive.part(blob.offset, blob.size, "a kpack image") for blob in contents.blobs]
    elif contents.compression_scheme == "zstd-per-kernel":
        images = list(_kpack_frames(archive, contents.zstd_offset))
    else:
        raise archive.error(f"kpack compression {contents.compression_scheme[:40]!r} is not known", at)
    wanted = (entries for name, entries in contents.toc.items() if binary in (None, name, name.rpartition("#")[0]))
    ordinals = sorted({entry.ordinal for entries in wanted for entry in entries.values()})
    if sum(map(len, images)) > len(archive) or any(not 0 <= ordinal < len(images) for ordinal in ordinals):
        raise archive.error("the kpack's table of contents does not fit its images", at)
    return [images[ordinal] for ordinal in ordinals]


def _kpack_frames(archive: Blob, at: int) -> Iterator[Blob]:
    (count,) = archive.unpack("<I", at, "the kpack's frame count")
    at += 4
    for _ in range(count):
        (size,) = archive.unpack("<I", at, "a kpack frame")
        if not size:
            raise archive.error("a kpack frame is empty", at)
        yield archive.part(at + 4, size, "a kpack frame")
        at += 4 + size
