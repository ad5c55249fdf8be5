"""A one-element overrun that hardware would never notice, caught by --memcheck."""

from gpudiag.samples._hip import build, launch, synchronize, upload

SOURCE = """
__global__ void saxpy(int n, float a, const float* x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= n) y[i] = a * x[i % n];
}
"""
DEMO = {"shows": "memory-fault", "memcheck": True}
COUNT = 1000


def main() -> None:
    [saxpy] = build(SOURCE, "saxpy")
    launch(saxpy, 4, 256, COUNT, 2.0, upload(range(COUNT)), upload([0] * COUNT))
    synchronize()


if __name__ == "__main__":
    main()
