"""Explains whatever the user has: a file, a stream, a status, or the pasted words themselves."""

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from gpudiag.analyzers.logs.bare_status import explain_status
from gpudiag.analyzers.logs.explain import explain_stream, explain_text
from gpudiag.analyzers.verdict import Verdict
from gpudiag.errors import GpudiagError, UsageError

_UNPACK = "unpack it into `gpudiag explain -`"
# Finding no failure in these would look like an answer.
_NOT_LOGS = {
    b"\x1f\x8b": ("is compressed with gzip", _UNPACK),
    b"\x28\xb5\x2f\xfd": ("is compressed with zstd", _UNPACK),
    b"\xfd7zXZ": ("is compressed with xz", _UNPACK),
    b"BZh91AY": ("is compressed with bzip2", _UNPACK),
    b"PK\x03\x04": ("is a zip file", f"give a bundle to `gpudiag report`, or {_UNPACK}"),
    b"\x7fELF": ("is a binary", "give it to `gpudiag inspect` or `gpudiag lint`"),
    b"GPUDIAG\0": ("is part of a capture", "give its folder to `gpudiag report`"),
    b"\x89PNG": ("is a picture", "paste the text"),
    b"\xff\xd8\xff": ("is a picture", "paste the text"),
}


def explain(log: str | Path, on_progress: Callable[[int], None] | None = None) -> Verdict:
    """The verdict on a log file; or, if no file has that name, on a status (`4097`, `hipErrorNoDevice`) or a text."""
    if os.path.isdir(log):  # noqa: PTH112 (Path raises on a text too long to be a name)
        raise UsageError(f"{log} is a folder", "give a capture to `gpudiag report`, or name one log")
    if isinstance(log, str) and not os.path.exists(log):  # noqa: PTH110
        if verdict := explain_status(log):
            return verdict
        if " " in log and ((pasted := explain_text(log)).failed or "\n" in log):
            return pasted
        raise GpudiagError(f"{log[:200]} is not a file, nor a status or a message that gpudiag knows")
    with Path(log).open("rb") as stream:
        return explain_file(stream, str(log), on_progress)


def explain_file(file: BinaryIO, name: str, on_progress: Callable[[int], None] | None = None) -> Verdict:
    stream = io.BufferedReader(file)  # type: ignore[type-var]
    start = stream.peek(64)
    if not start:
        raise GpudiagError(f"{name} is empty", "GPU runtimes print their errors on stderr, so save that too (2>&1)")
    for magic, (cause, remedy) in _NOT_LOGS.items():
        if start.startswith(magic):
            raise GpudiagError(f"{name} {cause}", remedy)
    verdict = explain_stream(stream, on_progress)
    if len(start) < 64 and not verdict.failed:
        return explain_status(start.decode(errors="replace").strip()) or verdict
    return verdict
