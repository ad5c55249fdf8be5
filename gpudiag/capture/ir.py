"""The IR of a capture's code objects, kept in ir/HASH/. It is looked for only on the machine that made the capture."""

import contextlib
import os
import weakref
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from gpudiag.capture.events import KernelSymbol
from gpudiag.codeobject.code_object import CodeObject
from gpudiag.codeobject.ir_search import IrFinder, is_plain_name, may_be_triton, triton_parameters

if TYPE_CHECKING:
    from gpudiag.capture.directory import Capture

_finders: "weakref.WeakKeyDictionary[Capture, IrFinder]" = weakref.WeakKeyDictionary()


def ir_files(capture: "Capture", code_hash: str, code: CodeObject | None, finder: IrFinder | None = None) -> list[Path]:
    """Those kept in the capture. If there are none, those found on disk, which are kept from then on."""
    if (kept := _kept(capture, code_hash)) or code is None:
        return kept
    finder = finder or (_own_finder(capture) if capture.is_local else None)
    return _keep(capture, code_hash, finder.files(code)) if finder else []


def declare_parameters(capture: "Capture", code_hash: str, code: CodeObject) -> None:
    """Gives a Triton kernel the argument names and types that only its IR has."""
    if not may_be_triton(code):
        return
    files = _kept(capture, code_hash)
    if not files and capture.is_local:
        files = _keep(capture, code_hash, _own_finder(capture).triton_files(code))
    if declared := declared_in(files):
        code.declared_parameters[code.kernels[0].name] = declared


def cubin_ir_files(capture: "Capture", symbol: KernelSymbol) -> list[Path]:
    """Of NVIDIA's compilers' IR, only Triton's is looked for."""
    if (kept := _kept(capture, symbol.code)) or not is_plain_name(symbol.name) or not capture.is_local:
        return kept
    if not (cubin := capture.file(f"code/{symbol.code}.cubin")):
        return []
    found = _own_finder(capture).beside_triton_binary(symbol.name, cubin.suffix, cubin.read_bytes())
    return _keep(capture, symbol.code, found)


def declared_in(files: list[Path]) -> list[tuple[str, str]]:
    """The name and type of each parameter, if Triton's IR is among these."""
    texts = (path.read_text("utf-8", "replace") for path in files if path.suffix == ".ttir")
    return next(map(triton_parameters, texts), [])


def finder_for(capture: "Capture", folders: Sequence[Path] = ()) -> IrFinder:
    """Searches `folders`, and for a local capture the places that its workload used."""
    if not capture.is_local:
        return IrFinder(os.environ, folders)
    variables = dict(os.environ)
    identities = [process.identity for process in capture.processes]
    for identity in identities:
        variables |= identity.variables
    places = [identity.directory for identity in identities] + [capture.run.directory]
    places += [os.path.dirname(identity.executable) for identity in identities]  # noqa: PTH120 (empty stays empty)
    started = 0.0
    with contextlib.suppress(ValueError):
        started = datetime.fromisoformat(capture.run.started).timestamp()
    return IrFinder(variables, [*map(Path, filter(None, dict.fromkeys(places))), *folders], started)


def _own_finder(capture: "Capture") -> IrFinder:
    if capture not in _finders:
        _finders[capture] = finder_for(capture)
    return _finders[capture]


def _kept(capture: "Capture", code_hash: str) -> list[Path]:
    return capture.files(f"ir/{code_hash}/[!.]*") if code_hash.isalnum() else []


def _keep(capture: "Capture", code_hash: str, found: list[Path]) -> list[Path]:
    """Caches get cleared and temporary files removed, while a capture is kept or sent on."""
    from gpudiag.capture.directory import write_whole

    if not found or not capture.is_local or not code_hash.isalnum():
        return found
    folder = capture.directory / "ir" / code_hash
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in found:
            write_whole(folder / path.name, path.read_bytes())
    except OSError:
        return found
    return _kept(capture, code_hash)
