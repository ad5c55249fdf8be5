"""Code from elsewhere, on AMD's runtimes over the virtual GPU: right answers, and nothing for --memcheck to report."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.emulator import test_expressions
from tests.support.emulated import PRELUDE, needs_compilers
from tests.support.tools import hipcc

PROGRAMS = Path(__file__).parent / "programs"
pytestmark = [pytest.mark.slow, needs_compilers]


def needs_header(header):
    return pytest.mark.skipif(not (shutil.which("hipcc") and Path("/usr/include", header).exists()), reason=header)


def build(folder, name, target, *libraries):
    return hipcc(PROGRAMS / f"{name}.hip", folder / name, "-std=c++17", *libraries, targets=[target], level="-O2")


def under_memcheck(folder, target, *command, stdin=""):
    options = ["--virtual", target, "--memcheck", "--error-exitcode", "99", "-o", folder / "capture"]
    result = subprocess.run(
        [sys.executable, "-m", "gpudiag", "run", *options, "--", *command],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@needs_header("rocprim")
@pytest.mark.parametrize("target", ["gfx900", "gfx90a"])
def test_rocprim(tmp_path, target):
    algorithms = ["reduce", "inclusive_scan", "exclusive_scan", "merge_sort", "radix_sort_pairs"]
    sizes = ["1", "777", "100003"]
    lines = under_memcheck(tmp_path, target, build(tmp_path, "rocprim", target), *sizes)
    assert lines == [f"{name} right" for name in algorithms] * len(sizes)


@needs_header("rocrand")
def test_rocrand(tmp_path):
    generators = ["philox", "normal_float", "normal_double", "sobol32", "mrg32k3a", "xorwow"]
    lines = under_memcheck(tmp_path, "gfx90a", build(tmp_path, "rocrand", "gfx90a", "-lrocrand"))
    assert lines == [f"{name} right" for name in generators]


@pytest.mark.parametrize(("seed", "family", "level"), [(0, "integer", "-O2"), (1, "float", "-O2"), (2, "float", "-O0")])
def test_random_expressions_from_hiprtc_on_gfx942(tmp_path, seed, family, level):
    _, source, words, expected = test_expressions.problem(seed, family)
    source = f"{PRELUDE}namespace ours {{\n{source}}}\nusing namespace ours;\n{test_expressions.KERNELS}"
    problem = json.dumps([source, level, words.ravel().tolist(), *expected.shape])
    lines = under_memcheck(tmp_path, "gfx942", sys.executable, PROGRAMS / "evaluate.py", stdin=problem)
    np.testing.assert_array_equal([np.array(json.loads(line), np.uint64) for line in lines], [expected.ravel()] * 2)
