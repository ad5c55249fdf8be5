"""A kernel reaches a trap for a mode that it does not handle, and prints nothing."""

from gpudiag.samples._hip import build, launch, malloc, synchronize

DEMO = {"shows": "queue-error"}
SOURCE = """
enum class Mode { Sum, Max, Median };

__global__ void pool(float* out, Mode mode) {
    if (mode == Mode::Median) __builtin_trap();
    out[threadIdx.x] = mode == Mode::Sum ? 0 : -1e30f;
}
"""


def main() -> None:
    [pool] = build(SOURCE, "pool")
    out = malloc(64)
    for mode in range(3):
        launch(pool, 1, 64, out, mode)
        synchronize()


if __name__ == "__main__":
    main()
