"""A stride of zero keeps a kernel's loop from ending, until --timeout stops it."""

from gpudiag.samples._hip import build, launch, synchronize, upload

SOURCE = """
__global__ void strided_increment(volatile float* values, int count, int stride) {
    for (int i = threadIdx.x; i < count; i += stride) values[i] = values[i] + 1;
}
"""
DEMO = {"shows": "hang", "timeout": 5}


def main() -> None:
    [strided_increment] = build(SOURCE, "strided_increment")
    values = upload(range(256))
    for stride in (64, 0):
        launch(strided_increment, 1, 64, values, 256, stride)
        synchronize()


if __name__ == "__main__":
    main()
