"""Tells a capture or a bundle from a binary."""

from collections.abc import Callable
from pathlib import Path

from gpudiag.capture.store import is_capture, open_capture
from gpudiag.tui.recorded import Recorded
from gpudiag.tui.source import Source


def open_source(path: Path | None, progress: Callable[[int], None] = lambda kernels: None) -> Source:
    """By default, the latest capture. `progress` is told how many kernels a binary has yielded so far."""
    if path is None or not path.exists() or is_capture(path):
        return Recorded(open_capture(path))
    from gpudiag.tui.binary import Binary

    return Binary(path, progress)
