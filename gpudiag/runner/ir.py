"""`run --ir`: makes run-time compilers keep their IR, and gathers it into the capture."""

import contextlib
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpudiag.capture.directory import Capture
from gpudiag.capture.ir import finder_for, ir_files
from gpudiag.codeobject.code_object import CodeObject
from gpudiag.errors import GpudiagError

_HIPRTC_OPTIONS = "HIPRTC_COMPILE_OPTIONS_APPEND"
_KEEP_XLA_FILES = "TF_ROCM_KEEP_XLA_TEMPFILES"
_XLA_FILE = re.compile(r".*\d(\.ll|_opt\.ll|\.o|\.hsaco)")


@contextlib.contextmanager
def keeping_ir(directory: Path, variables: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Yields what to add to the workload's `variables`. On exit, gathers IR into the capture in `directory`.

    hiprtc is told to embed its bitcode in each code object, which leaves the machine code as it was.
    AMD_COMGR_SAVE_TEMPS would not do: it writes into the working directory, each compilation over the last.
    """
    added = {_HIPRTC_OPTIONS: f"{variables.get(_HIPRTC_OPTIONS, '')} -Xclang -fembed-bitcode=bitcode".lstrip()}
    # XLA prefers TEST_TMPDIR to TMPDIR, so its files are set apart while the workload's own stay where they belong.
    xla_folder = None
    if not variables.keys() & {"TEST_TMPDIR", _KEEP_XLA_FILES}:
        with contextlib.suppress(OSError):
            xla_folder = Path(tempfile.mkdtemp(prefix="gpudiag-xla-")).absolute()
            added |= {"TEST_TMPDIR": str(xla_folder), _KEEP_XLA_FILES: "1"}
    try:
        yield added
    finally:
        with contextlib.suppress(GpudiagError, OSError):  # the verdict matters more than the IR
            _gather(Capture(directory), [xla_folder] if xla_folder else [])
        if xla_folder:
            _remove_xla_files(xla_folder)


def _gather(capture: Capture, folders: list[Path]) -> None:
    finder = finder_for(capture, folders)
    for path in capture.files("code/*.hsaco"):
        with contextlib.suppress(GpudiagError):
            code = CodeObject(path.read_bytes(), path.name)
            if not code.elf.section(".llvmbc"):
                ir_files(capture, path.stem, code, finder)


def _remove_xla_files(folder: Path) -> None:
    """Test frameworks honour TEST_TMPDIR too. What they left stays, and so does the folder then."""
    with contextlib.suppress(OSError):
        files = list(folder.iterdir())
        stems = {file.name.removesuffix(".ll") for file in files if re.fullmatch(r".*\d\.ll", file.name)}
        for file in files:
            if (ending := _XLA_FILE.fullmatch(file.name)) and file.name[: ending.start(1)] in stems:
                file.unlink()
        folder.rmdir()
