"""A kernel tuned for small groups is launched 1,024 wide through HSA, and its registers do not fit."""

from gpudiag.samples._hip import compile_kernels, malloc
from gpudiag.samples._hsa import HsaQueue

DEMO = {"shows": "queue-error"}
SOURCE = """
__global__ void __launch_bounds__(256) wide_stencil(float* out) {
    asm volatile("" ::: "v199");  // as an unrolled loop would, it holds 200 registers
    out[threadIdx.x] = 1;
}
"""


def main() -> None:
    [wide_stencil] = compile_kernels(SOURCE, "wide_stencil")
    queue, out = HsaQueue(), malloc(1024)
    for block in (256, 1024, 256):
        queue.launch(wide_stencil, 1, block, out)
    queue.run()


if __name__ == "__main__":
    main()
