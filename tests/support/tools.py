"""The compilers and runtimes that tests need, and making a thing once for all the workers."""

import fcntl
import os
import shutil
import subprocess

import pytest

from gpudiag.virtual.runtime import runtime_environment

DEBIAN = "5.2.3"


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def environment_of(runtime):
    return dict(os.environ) if runtime == DEBIAN else runtime_environment(runtime, os.environ)


def hipcc_environment():
    """Left to itself, hipcc may take nvcc."""
    return os.environ | {"HIP_PLATFORM": "amd"}


def hipcc(source, output, *options, targets=("gfx90a",), level="-O1"):
    if not shutil.which("hipcc"):
        pytest.skip("needs hipcc")
    command = ["hipcc", *(f"--offload-arch={target}" for target in targets), level, "-w", source, "-o", output]
    subprocess.run([*command, *options], check=True, env=hipcc_environment())
    return output


def made_once(path, make):
    """Calls `make(path)` unless another worker has."""
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            make(path)
    return path
