"""The binaries in tests/codeobject/data, and captures made of them."""

import hashlib
from pathlib import Path

from gpudiag.capture.events import Identity, KernelSymbol
from gpudiag.capture.records import Header
from gpudiag.capture.run import Run
from gpudiag.capture.store import create_capture
from gpudiag.capture.writer import process_bytes
from gpudiag.codeobject.code_object import CodeObject

DATA = Path(__file__).parent.parent / "codeobject/data"


def code_object(name):
    return CodeObject((DATA / name).read_bytes(), name)


def kernel_named(code, part):
    return next(kernel for kernel in code.kernels if part in kernel.name)


def capture_of(directory, /, *images, variables=None, **run):
    """A local capture in which every kernel of each code object was launched."""
    create_capture(Run(**run), directory)
    (directory / "code").mkdir()
    events = [Identity(variables=variables or {})]
    for image in images:
        digest = hashlib.sha256(image).hexdigest()[:16]
        (directory / f"code/{digest}.hsaco").write_bytes(image)
        for kernel in CodeObject(image).kernels:
            events.append(KernelSymbol(id=len(events), name=kernel.name, code=digest))
    (directory / "1.rec").write_bytes(process_bytes(Header(pid=1), events))
    return directory
