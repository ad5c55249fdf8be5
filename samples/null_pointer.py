"""An optional bias is null, and the kernel reads it anyway."""

from gpudiag.samples._hip import build, launch, synchronize, upload

DEMO = {"shows": "memory-fault"}
SOURCE = """
__global__ void add_bias(float* values, const float* bias, int count) {
    if (threadIdx.x < count) values[threadIdx.x] += bias[threadIdx.x];
}
"""


def main() -> None:
    [add_bias] = build(SOURCE, "add_bias")
    values, bias = upload(range(64)), upload([1] * 64)
    launch(add_bias, 1, 64, values, bias, 64)
    launch(add_bias, 1, 64, values, 0, 64)
    synchronize()


if __name__ == "__main__":
    main()
