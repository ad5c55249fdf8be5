"""Tells a capture or a bundle from a binary."""

import zipfile
from collections.abc import Callable
from pathlib import Path

from gpudiag.capture.directory import RUN_FILE, is_capture_directory
from gpudiag.capture.store import open_capture
from gpudiag.tui.recorded import Recorded
from gpudiag.tui.source import Source


def open_source(path: Path | None, progress: Callable[[int], None] = lambda kernels: None) -> Source:
    """By default, the latest capture. `progress` is told how many kernels a binary has yielded so far."""
    if path is None or not path.exists() or _is_capture(path):
        return Recorded(open_capture(path))
    from gpudiag.tui.binary import Binary

    return Binary(path, progress)


def _is_capture(path: Path) -> bool:
    if path.is_dir():
        return is_capture_directory(path)
    try:
        with zipfile.ZipFile(path) as archive:  # a wheel is one too
            return any(Path(name).name == RUN_FILE for name in archive.namelist())
    except zipfile.BadZipFile:
        return path.suffix == ".zip"
