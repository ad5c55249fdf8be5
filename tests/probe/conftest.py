import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.probed import PROGRAMS, Runner, compile_c, slow
from tests.support.tools import hipcc


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    return tmp_path_factory.mktemp("programs")


@pytest.fixture(scope="session")
def workload(built):
    return hipcc(PROGRAMS / "workload.hip", built / "workload", "-rdynamic", "-pthread")


@pytest.fixture(scope="session")
def modules(built):
    """Two code objects with a kernel of the same name, as an autotuner makes them."""
    paths = []
    for limit in (64, 128):
        source = built / f"tagged{limit}.hip"
        source.write_text(
            f'extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, {limit}))) '
            "void tagged(long thread, long index, long check) {}"
        )
        paths.append(hipcc(source, source.with_suffix(".hsaco"), "--cuda-device-only", "--no-gpu-bundle-output", "-c"))
    return paths


@pytest.fixture(scope="session")
def hsa_client(built):
    if not Path("/usr/include/hsa/hsa.h").exists():
        pytest.skip("needs Debian's ROCm")
    return compile_c(PROGRAMS / "hsa_client.c", built / "hsa_client", "-Wl,--no-as-needed", "-lhsa-runtime64")


@pytest.fixture(scope="session")
def test_host(built):
    return compile_c(PROGRAMS / "test_host.c", built / "test_host")


@pytest.fixture
def run(tmp_path):
    return Runner(tmp_path)


@pytest.fixture(
    params=[pytest.param(minor, marks=[] if minor == sys.version_info.minor else slow) for minor in range(10, 15)]
)
def python(request):
    """Each CPython whose frames the probe reads: on the PATH, or else pyenv's."""
    name = f"python3.{request.param}"
    candidates = [shutil.which(name), *Path.home().glob(f".pyenv/versions/*/bin/{name}")]
    for path in filter(None, candidates):
        if subprocess.run([path, "-V"], capture_output=True).returncode == 0:
            return path
    return pytest.skip(f"needs {name}")
