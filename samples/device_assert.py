"""A token past the end of the vocabulary trips an assertion in the kernel."""

from gpudiag.samples._hip import build, launch, malloc, synchronize, upload

DEMO = {"shows": "device-assert"}
SOURCE = """
// hiprtc has no <cassert>.
#define assert(holds) ((holds) ? (void)0 : __assert_fail(#holds, __FILE__, __LINE__, __PRETTY_FUNCTION__))

__global__ void embed(float* out, const float* table, const int* tokens, int vocabulary) {
    int token = tokens[threadIdx.x];
    assert(token < vocabulary);
    out[threadIdx.x] = table[token];
}

__global__ void rescale(float* values, float factor) { values[threadIdx.x] *= factor; }
"""
VOCABULARY = 1000


def main() -> None:
    embed, rescale = build(SOURCE, "embed", "rescale")
    out, tokens = malloc(4), upload([3, 999, 1000, 12], "i")
    launch(embed, 1, 4, out, upload(range(VOCABULARY)), tokens, VOCABULARY)
    launch(rescale, 1, 4, out, 0.5)
    synchronize()


if __name__ == "__main__":
    main()
