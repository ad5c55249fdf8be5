"""No failure: an autotuner tries shapes and sizes that it expects to be refused."""

from gpudiag.samples._hip import HipError, build, download, hip, launch, upload

DEMO = {"shows": "none", "harmless": True}
SOURCE = """
__global__ void negate(float* values, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] = -values[i];
}
"""
COUNT = 4096


def main() -> None:
    [negate] = build(SOURCE, "negate")
    values = upload(range(COUNT))
    hip.hipMalloc(1 << 44)  # is there room for a workspace?
    for block in (4096, 2048, 1024):
        try:
            launch(negate, COUNT // block, block, values, COUNT)
            break
        except HipError:
            continue
    print(f"a block of {block} gives {download(values)[1]}")


if __name__ == "__main__":
    main()
