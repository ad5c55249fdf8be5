"""LLVM IR, as bitcode or as text."""

import re
import sys
from functools import cached_property
from typing import NamedTuple

from gpudiag.codeobject import offload
from gpudiag.codeobject.blob import Blob
from gpudiag.codeobject.code_object import CodeObject

_TRIPLE = r'target triple = "([^"\n]*)"'
_KERNEL = r'(?m)^define [^@\n]*\bamdgpu_kernel\b[^@\n]*@"?([^"(\n]+)"?\('


class IrSummary(NamedTuple):
    triple: str
    cpu: str | None
    kernels: list[str]

    @property
    def is_amdgpu(self) -> bool:
        return self.triple.startswith(("amdgcn", "amdgpu"))


class IrModule:
    def __init__(self, blob: Blob) -> None:
        self.blob, self.origin = blob, blob.origin

    @cached_property
    def text(self) -> str:
        """Bitcode is printed in today's syntax. Text is kept as it is: a newer LLVM may have written it."""
        if not self.blob.starts_with(offload.BITCODE):
            return str(self.blob.data, errors="replace")
        import subprocess

        from gpudiag.codeobject import llvm

        llvm.library()  # says so, if LLVM is missing
        # LLVM's reader aborts, or worse, on some damaged bitcode, so it runs in a process of its own.
        command = [sys.executable, "-P", "-m", "gpudiag.codeobject.print_bitcode"]
        child = subprocess.run(command, input=bytes(self.blob.data), capture_output=True, check=False)
        if child.returncode:
            reason = child.stderr.decode(errors="replace").strip().partition("\n")[0][:200]
            raise self.blob.error(f"LLVM cannot read this bitcode: {reason or 'it is damaged'}")
        return child.stdout.decode(errors="replace")

    @cached_property
    def summary(self) -> IrSummary:
        triple, cpu = re.search(_TRIPLE, self.text), re.search(r'"target-cpu"="([^"\n]+)"', self.text)
        return IrSummary(triple[1] if triple else "", cpu[1] if cpu else None, list(self._openings))

    def definition(self, kernel: str) -> str:
        """One kernel's text."""
        start = self._openings[kernel]
        return self.text[start : self.text.find("\n}", start) + 2] + "\n"

    def parameter_counts(self) -> dict[str, int]:
        headers = {name: self.text[start : self.text.find("\n", start)] for name, start in self._openings.items()}
        return {name: len(re.findall(r' %(?:[\w.$-]+|"[^"]*")(?:, |\) )', line)) for name, line in headers.items()}

    @cached_property
    def _openings(self) -> dict[str, int]:
        return {found[1]: found.start() for found in re.finditer(_KERNEL, self.text)}


def is_ir_text(blob: Blob) -> bool:
    head = bytes(blob.data[:4096])
    return b"\0" not in head and b'\ntarget triple = "amdg' in b"\n" + head


def embedded_modules(code_object: CodeObject) -> list[IrModule]:
    """What `-fembed-bitcode` put in a code object."""
    section = code_object.elf.section(".llvmbc")
    contents = code_object.elf.contents(section) if section else None
    if not contents or not contents.starts_with(offload.BITCODE):
        return []
    return list(map(IrModule, offload.bitcode_modules(contents)))
