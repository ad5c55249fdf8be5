"""The package works once installed, far from the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["manylinux wheel", "git"])
def test_an_installed_gpudiag_runs_the_demo(source, tmp_path):
    requirement = f"git+file://{ROOT}"
    if source != "git":  # by way of the sdist
        subprocess.run(["make", "-o", ".venv/.installed-all", "wheel", f"DIST={tmp_path}"], cwd=ROOT, check=True)
        [requirement] = tmp_path.glob("*manylinux*.whl")
    prefix = tmp_path / "with space"
    # In CI this is conda's newest Python, which is built without some of `os`.
    newest = shutil.which("python3.14") if source == "git" else None
    subprocess.run([newest or sys.executable, "-m", "venv", prefix], check=True)
    subprocess.run([prefix / "bin/python", "-m", "pip", "install", "-q", "--no-compile", requirement], check=True)
    demo = subprocess.run([prefix / "bin/gpudiag", "demo"], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert "dispatch 41 of 81 · proved" in demo.stdout and str(prefix) in demo.stdout, demo.stderr
    assert not list(prefix.glob("lib/*/site-packages/analyzers"))
