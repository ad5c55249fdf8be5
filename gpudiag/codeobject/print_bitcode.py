"""A program that turns the bitcode on its input into IR text, within limits of memory and time."""

import ctypes
import resource
import sys
from ctypes import byref, c_char_p, c_size_t, c_void_p

from gpudiag.codeobject.llvm import library


def _as_record(text: bytes) -> int:
    """The bits of a string in an unabbreviated record: each character is two 6-bit groups."""
    return sum((character & 31 | 32 | character >> 5 << 6) << 12 * index for index, character in enumerate(text))


def _mend_layout(bitcode: bytes) -> bytes:
    """LLVM's upgrade garbles the data layout of ROCm 2's bitcode, unless its last two parts change places."""
    old, new = b"-A5-ni:7", b"-ni:7-A5"
    head, mask = int.from_bytes(bitcode[:16384], "little"), (1 << 12 * len(old)) - 1
    wanted = _as_record(old)
    for shift in range(8):
        shifted = (head >> shift).to_bytes(16384, "little")
        if (at := shifted.find(wanted.to_bytes(mask.bit_length() // 8, "little"))) >= 0:
            head ^= (wanted ^ _as_record(new)) << 8 * at + shift
            return head.to_bytes(min(len(bitcode), 16384), "little") + bitcode[16384:]
    return bitcode


def _print(bitcode: bytes) -> tuple[bytes | None, bytes]:
    """The text, or None and LLVM's complaint."""
    llvm = library()
    llvm.LLVMContextCreate.restype = llvm.LLVMCreateMemoryBufferWithMemoryRangeCopy.restype = c_void_p
    llvm.LLVMPrintModuleToString.restype = c_char_p
    buffer = llvm.LLVMCreateMemoryBufferWithMemoryRangeCopy(bitcode, c_size_t(len(bitcode)), b"bitcode")
    module, complaint = c_void_p(), ctypes.c_char_p()
    if llvm.LLVMParseBitcodeInContext(
        c_void_p(llvm.LLVMContextCreate()), c_void_p(buffer), byref(module), byref(complaint)
    ):
        return None, complaint.value or b""
    return llvm.LLVMPrintModuleToString(module), b""


def _limit(kind: int, most: int) -> None:
    soft, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (most if soft == resource.RLIM_INFINITY else min(most, soft), hard))


def main() -> None:
    bitcode = sys.stdin.buffer.read()
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_DATA, (512 << 20) + 100 * len(bitcode))
    _limit(resource.RLIMIT_CPU, 10 + len(bitcode) // 200_000)
    text, complaint = _print(bitcode)
    if text is None and b"address space" in complaint:
        text, complaint = _print(_mend_layout(bitcode))
    if text is None:
        sys.exit(complaint.decode(errors="replace"))
    sys.stdout.buffer.write(text)


if __name__ == "__main__":
    main()
