"""AMD's own libraries are right, so anything graver than a note about their wavefronts is a false alarm."""

import os
import subprocess
from pathlib import Path

import pytest

from gpudiag.analyzers.lint.check import lint
from tests.support.binaries import needs

pytestmark = pytest.mark.slow
TUNING = ("register-spill", "large-scratch")


def alarms(linted):
    return [finding for finding in linted.findings if finding.severity != "note" and finding.rule not in TUNING]


@pytest.mark.parametrize(("library", "target"), [("librocrand.so.1", None), ("librocsparse.so.0", "gfx1030")])
def test_debians_library(library, target):
    if not (path := Path("/usr/lib/x86_64-linux-gnu", library)).exists():
        pytest.skip(f"needs {library}")
    linted = lint(path, target)
    assert linted.kernels > 500
    assert alarms(linted) == []


@needs("hipcc")
@pytest.mark.skipif(not Path("/usr/include/rocprim").is_dir(), reason="needs rocPRIM")
def test_rocprim_by_shuffles(tmp_path):
    command = [
        "hipcc",
        "--genco",
        "-std=c++17",
        "-O2",
        "-w",
        "-DROCPRIM_DISABLE_DPP",
        "-DROCPRIM_DETAIL_USE_DPP=false",
        "-o",
    ]
    command += [
        tmp_path / "rocprim.co",
        "--offload-arch=gfx90a",
        "--offload-arch=gfx1030",
        Path(__file__).parent / "programs/rocprim.hip",
    ]
    subprocess.run(command, env=os.environ | {"HIP_PLATFORM": "amd"}, check=True)
    linted = lint(tmp_path / "rocprim.co")
    assert (linted.kernels, alarms(linted)) == (8, [])
