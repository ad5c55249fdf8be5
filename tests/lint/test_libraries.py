"""AMD's own libraries are right, so anything graver than a note about their wavefronts is a false alarm."""

from pathlib import Path

import pytest

from gpudiag.analyzers.lint.check import lint
from tests.support.tools import hipcc, needs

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
    source = Path(__file__).parent / "programs/rocprim.hip"
    options = ["--genco", "-std=c++17", "-DROCPRIM_DISABLE_DPP", "-DROCPRIM_DETAIL_USE_DPP=false"]
    hipcc(source, tmp_path / "rocprim.co", *options, targets=("gfx90a", "gfx1030"), level="-O2")
    linted = lint(tmp_path / "rocprim.co")
    assert (linted.kernels, alarms(linted)) == (8, [])
