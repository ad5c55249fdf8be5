"""A kernel's instructions, with branch labels and source lines."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from gpudiag.codeobject.code_object import CodeObject, Kernel
from gpudiag.codeobject.llvm import Disassembler
from gpudiag.codeobject.names import demangle
from gpudiag.text import printable

_BRANCHES = ("s_branch", "s_cbranch", "s_call_b64", "s_subvector_loop")
_ADD_TO_PC = re.compile(r"s_add_(?:co_)?u32 s\d+, s\d+, (?:lit\()?(0x[0-9a-f]+)\)?")
_LITERAL = 0xFF  # a linker fills in literals that would fit an inline constant; llvm-objdump marks them `lit`
_LARGEST_SOURCE = 16 << 20


class Instruction(msgspec.Struct, gc=False):
    address: int
    size: int
    text: str  # as llvm-objdump prints it; `.long 0x…` for a word that is no instruction
    label: str | None = None  # where a branch leads here
    source: str | None = None  # `file:line`
    target: int | None = None  # the address that a branch leads to


def disassemble(code_object: CodeObject, kernel: Kernel) -> list[Instruction]:
    """The kernel's own code. `functions` also gives the device functions that it calls."""
    return next(functions(code_object, kernel))[1]


def functions(
    code_object: CodeObject, kernel: Kernel, seen: set[int] | None = None
) -> Iterator[tuple[str, list[Instruction]]]:
    """The mangled name and code of the kernel, then of each function that it calls directly or through others.

    Callees whose address is in `seen` are left out, and the others are added to it.
    """
    disassembler = Disassembler(code_object.processor, kernel.wavefront_size)
    pending = [(kernel.name, code_object.entry_address(kernel), code_object.extent(kernel)[1])]
    seen = set() if seen is None else seen
    seen.add(pending[0][1])
    for name, start, end in pending:
        instructions = _decode(code_object, disassembler, start, end)
        yield name, instructions
        for address in _computed_addresses(instructions):
            callee = code_object.function_at(address)
            if callee and callee.address == address and address not in seen:
                seen.add(address)
                pending.append((callee.name, address, code_object.end_of(callee)))


def _decode(code_object: CodeObject, disassembler: Disassembler, start: int, end: int) -> list[Instruction]:
    code, at = code_object.read(start, end - start), 0
    padding = len(code.rstrip(b"\0"))  # the linker's, after a function that states no size
    debug_info = code_object.debug_info
    by_address = {}
    while at < padding and at + 4 <= len(code):
        text, size = disassembler.decode(code, at) or (f".long {int.from_bytes(code[at : at + 4], 'little'):#010x}", 4)
        if size == 8 and code[at + 1] == _LITERAL and text.startswith("s_add") and "0x" not in text:
            text = f"{text.rpartition(' ')[0]} lit({int.from_bytes(code[at + 4 : at + 8], 'little'):#x})"
        instruction = by_address[start + at] = Instruction(start + at, size, text)
        if debug_info:
            instruction.source = debug_info.source_at(start + at)
        if text.startswith(_BRANCHES) and text.rpartition(" ")[2].isdigit():
            instruction.target = start + at + 4 + 4 * int.from_bytes(code[at : at + 2], "little", signed=True)
        at += size
    targets = {instruction.target for instruction in by_address.values()}
    for number, address in enumerate(sorted(by_address.keys() & targets)):
        by_address[address].label = code_object.labels.get(address, f"L{number}")
    return list(by_address.values())


def _computed_addresses(instructions: list[Instruction]) -> Iterator[int]:
    """A call reads the program counter and adds the distance to the callee."""
    for index, instruction in enumerate(instructions):
        if instruction.text.startswith("s_getpc_b64"):
            for following in instructions[index + 1 : index + 5]:
                if found := _ADD_TO_PC.fullmatch(following.text):
                    yield instruction.address + 4 + (int(found[1], 0) + 2**31) % 2**32 - 2**31
                    break


def isa_text(code_object: CodeObject, kernel: Kernel, *, source_text: bool = False, mark: int | None = None) -> str:
    """The kernel and its callees. Only `source_text` reads files, to quote each line; `mark` points at an address."""
    heading = f"; {code_object.target} · code object v{code_object.version} · wave{kernel.wavefront_size}"
    return "\n".join([heading, *isa_lines(code_object, kernel, source_text=source_text, mark=mark)]) + "\n"


def isa_lines(
    code_object: CodeObject,
    kernel: Kernel,
    *,
    source_text: bool = False,
    mark: int | None = None,
    seen: set[int] | None = None,
) -> Iterator[str]:
    for name, instructions in functions(code_object, kernel, seen):
        yield from ("", f"; {printable(demangle(name))}", f"{printable(name)}:")
        yield from render(instructions, source_text=source_text, mark=mark)


def render(instructions: Sequence[Instruction], *, source_text: bool = False, mark: int | None = None) -> Iterator[str]:
    """Lines that are safe to show. Each instruction's ends in `// ADDRESS`."""
    labels: dict[int | None, str] = {each.address: printable(each.label) for each in instructions if each.label}
    shown = None
    for instruction in instructions:
        if instruction.label:
            yield f"{labels[instruction.address]}:"
        if instruction.source != shown:
            shown = instruction.source
            quoted = _source_line(shown) if shown and source_text else ""
            yield printable(f"; {shown or 'no source line'}  {quoted}".rstrip())
        text = instruction.text
        if instruction.target in labels:
            text = f"{text.rpartition(' ')[0]} {labels[instruction.target]}"
        yield f"    {text:<60} // {instruction.address:#x}{'  <-- here' if instruction.address == mark else ''}"


def _source_line(source: str) -> str:
    file, _, number = source.rpartition(":")
    lines = source_lines(file)
    return (
        " ".join(lines[int(number) - 1].decode(errors="replace").split())[:200] if 0 < int(number) <= len(lines) else ""
    )


@functools.lru_cache(maxsize=64)
def source_lines(file: str) -> list[bytes]:
    path = Path(file)
    try:
        return path.read_bytes().splitlines() if path.is_file() and 0 < path.stat().st_size <= _LARGEST_SOURCE else []
    except (OSError, ValueError):
        return []
