"""A user's suite, with kernels that fail. Its modules are copied to a folder of their own and run by real pytest."""

import functools
import types

import pytest

SOURCE = """
#define assert(holds) ((holds) ? (void)0 : __assert_fail(#holds, __FILE__, __LINE__, __PRETTY_FUNCTION__))
__global__ void fill(float* out) { out[threadIdx.x] = 1; }
__global__ void through_null(float* out) { out[threadIdx.x] = 2; }
__global__ void checked(int size) { assert(size > 0); }
__global__ void chase(float** table) { *table[0] = 3; }
__global__ void peek(float** table) { table[1] = table[2]; }
__global__ void spin(volatile float* flag) { while (*flag == 0) {} }
"""
NAMES = ("fill", "through_null", "checked", "chase", "peek", "spin")


@functools.cache
def load():
    from gpudiag.samples import _hip

    return types.SimpleNamespace(**dict(zip(NAMES, _hip.build(SOURCE, *NAMES), strict=True)), **vars(_hip))


@pytest.fixture
def gpu():
    return load()
