import contextlib
import ctypes
import os
import subprocess
import sys

import pytest


def test_expected_refusal(gpu):
    with pytest.raises(gpu.HipError):
        gpu.launch(gpu.fill, 1, 4096, gpu.malloc(4))
    gpu.hip.hipGetLastError()


def test_unrelated_failure(gpu):
    gpu.hip.hipMalloc(1 << 50)
    gpu.hip.hipGetLastError()
    assert sorted("ba") == ["b", "a"]


def test_refused(gpu):
    gpu.launch(gpu.fill, 1, 2048, gpu.malloc(4))


def test_ignores_a_refusal(gpu):
    with contextlib.suppress(gpu.HipError):
        gpu.launch(gpu.through_null, 1, 2048, gpu.malloc(4))


def test_finds_the_last_error(gpu):
    gpu.check(gpu.hip.hipGetLastError())


def test_child_process():
    subprocess.run([sys.executable, "-m", "gpudiag.samples.null_pointer"], check=True)


def test_segfault(gpu):
    ctypes.string_at(8)


def test_exit():
    print("leaving now", flush=True)
    os._exit(3)


@pytest.mark.xfail(reason="known")
def test_known(gpu):
    gpu.launch(gpu.through_null, 1, 4, 0)
    gpu.synchronize()


def test_after(gpu):
    gpu.synchronize()
