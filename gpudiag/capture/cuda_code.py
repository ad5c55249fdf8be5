"""A capture's NVIDIA code: code/HASH.cubin, and its PTX as text (.ptx) or as a fat binary's entry (.fatptx)."""

from pathlib import Path
from typing import TYPE_CHECKING

from gpudiag.capture.events import KernelSymbol
from gpudiag.codeobject.blob import Blob
from gpudiag.codeobject.cuda import ptx_in_cubin, ptx_in_entry

if TYPE_CHECKING:
    from gpudiag.capture.directory import Capture


def cubin_of(capture: "Capture", symbol: KernelSymbol) -> Blob | None:
    return _blob(capture.file(f"code/{symbol.code}.cubin"))


def ptx_of(capture: "Capture", symbol: KernelSymbol) -> bytes:
    """Empty if the program had none."""
    if text := capture.file(f"code/{symbol.code}.ptx"):
        return text.read_bytes()
    if entry := _blob(capture.file(f"code/{symbol.code}.fatptx")):
        return ptx_in_entry(entry)
    return ptx_in_cubin(cubin) if (cubin := cubin_of(capture, symbol)) else b""


def _blob(path: Path | None) -> Blob | None:
    return Blob(path.read_bytes(), path.name) if path else None
