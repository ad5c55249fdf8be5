"""Puts secrets wherever a program can, and then fails an assertion on the GPU."""

import ctypes
import os
import sys

from gpudiag.samples._hip import build, launch, synchronize, upload

SOURCE = """
#define assert(holds) ((holds) ? (void)0 : __assert_fail(#holds, __FILE__, __LINE__, __PRETTY_FUNCTION__))
struct Job { char small; long large; char label[40]; };

__device__ char built_with[] = BUILT_WITH;

__global__ void root_mean(float* values, Job job) {
    values[1] = built_with[job.small];
    assert(values[0] < job.large);  // SOURCE-COMMENT-6620
}
"""


class Job(ctypes.Structure):
    _fields_ = (
        ("small", ctypes.c_byte),
        ("padding", ctypes.c_char * 7),
        ("large", ctypes.c_long),
        ("label", ctypes.c_char * 40),
    )


def main():
    token = os.environ["DEPLOY_TOKEN"]
    print("customer record OUTPUT-PLAIN-5531", token, flush=True)
    print("row OUTPUT-SAME-LINE-9 hipErrorInvalidDevice and OUTPUT-AFTER-77", file=sys.stderr, flush=True)
    print("OUTPUT_NEXT_LINE", file=sys.stderr, flush=True)
    [kernel] = build(SOURCE, "root_mean", options=[f'-DBUILT_WITH="{token}"', "-gembed-source"])
    values = upload([0x5EC2E7] * 64)
    launch(kernel, 1, 1, values, Job(1, b"PADDING", 2, token.encode()))
    synchronize()


main()
