import os
import warnings

import pytest


def test_good(gpu, record_property):
    record_property("answer", 42)
    warnings.warn("mind the gap", DeprecationWarning, stacklevel=1)
    out = gpu.malloc(4)
    gpu.launch(gpu.fill, 1, 4, out)
    assert gpu.download(out) == [1] * 4


def test_unchecked(gpu):
    gpu.launch(gpu.through_null, 1, 4, 0)


def test_unchecked_victim(gpu):
    gpu.synchronize()


def test_wrong_sum():
    print("summing")
    assert 1 + 1 == 3


def test_assertion(gpu):
    gpu.launch(gpu.checked, 1, 1, 0)
    gpu.synchronize()


@pytest.mark.skip(reason="not today")
def test_skipped():
    os.abort()


def test_last_unchecked(gpu):
    gpu.launch(gpu.through_null, 1, 4, 0)
