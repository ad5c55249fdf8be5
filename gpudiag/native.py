"""Finds the C libraries that the build put in the package."""

from pathlib import Path

from gpudiag.errors import GpudiagError


def native_library(name: str) -> Path:
    path = Path(__file__).resolve().parent / "_lib" / f"libgpudiag-{name}.so"
    if not path.exists():
        raise GpudiagError(f"{path.name} is not built", "recording needs Linux; there, reinstall gpudiag")
    return path
