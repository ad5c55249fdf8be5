"""A kernel on GPU 1 is given memory of GPU 0, without peer access."""

from gpudiag.samples._hip import build, check, hip, launch, malloc, synchronize

SOURCE = """
__global__ void copy_weights(float* out, const float* weights) { out[threadIdx.x] = weights[threadIdx.x]; }
"""
DEMO = {"shows": "memory-fault", "virtual": "gpus=2"}


def main() -> None:
    weights = malloc(1 << 20)
    check(hip.hipSetDevice(1))
    [copy_weights] = build(SOURCE, "copy_weights")
    launch(copy_weights, 1, 64, malloc(64), weights)
    synchronize()


if __name__ == "__main__":
    main()
