"""The variables that make a process record."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from gpudiag.errors import GpudiagError
from gpudiag.native import native_library
from gpudiag.runner.machine import has_nvidia_gpu

CUDA_INJECTION = "CUDA_INJECTION64_PATH"


def recording_variables(directory: Path, inherited: Mapping[str, str]) -> dict[str, str]:
    """What to set on top of `inherited`. Lists are added to, and nothing in them is dropped."""
    probe = native_library("rocm")
    added = {"GPUDIAG_OUTPUT": str(directory.absolute())}

    def extend(name: str, separator: str, item: str) -> None:
        items = added.get(name, inherited.get(name, ""))
        added[name] = items if item in re.split("[ :]", items) else separator.join(filter(None, [items, item]))

    if ":" in str(probe):
        raise GpudiagError(f"the dynamic loader cannot take {probe}", "install gpudiag in a path without a colon")
    if " " in str(probe):  # LD_PRELOAD has no quoting, but a search path may hold spaces
        extend("LD_LIBRARY_PATH", ":", str(probe.parent))
        probe = Path(probe.name)
    if not cuda_obstacles(inherited):
        added[CUDA_INJECTION] = str(cuda_probe := native_library("cuda"))
        # Only a preloaded probe can share CUPTI with the workload's own profiler.
        if has_nvidia_gpu():
            extend("LD_PRELOAD", ":", str(probe.with_name(cuda_probe.name)))
    extend("LD_PRELOAD", ":", str(probe))
    extend("HSA_TOOLS_LIB", " ", str(probe))
    # AddressSanitizer otherwise refuses to start behind a preloaded library.
    extend("ASAN_OPTIONS", ":", "verify_asan_link_order=0")
    # ROCr otherwise loads no tool while a rocprofiler-sdk client, such as PyTorch, is present.
    added["HSA_TOOLS_ROCPROFILER_V1_TOOLS"] = "1"
    return added


def cuda_obstacles(inherited: Mapping[str, str]) -> list[str]:
    """CUDA loads one library this way, and another tool's is left in place."""
    other = Path(inherited.get(CUDA_INJECTION, "")).name
    if other in ("", "libgpudiag-cuda.so"):
        return []
    return [f"CUPTI is taken by {other}: run without the tool that sets {CUDA_INJECTION}"]


def inherited_variables() -> dict[str, str]:
    """This process's environment, less the LC_CTYPE that Python adds when it starts in the C locale."""
    variables = dict(os.environ)
    if "LC_CTYPE" in variables and b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
        del variables["LC_CTYPE"]
    return variables
