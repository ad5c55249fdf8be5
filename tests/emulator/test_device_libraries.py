"""AMD's own maths and cross-lane libraries, which use instructions that plain expressions never need."""

import math

import numpy as np
import pytest

from tests.support.emulated import TARGETS, compile_kernels, launch, needs_compilers

pytestmark = needs_compilers
FUNCTIONS = {
    **{
        name: getattr(np, name)
        for name in [
            "sin",
            "cos",
            "tan",
            "exp",
            "exp2",
            "expm1",
            "log",
            "log2",
            "log1p",
            "sqrt",
            "cbrt",
            "tanh",
            "sinh",
        ]
    },
    "atan": np.arctan,
    "asinh": np.arcsinh,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf),
    "pow": np.power,
    "fmod": np.fmod,
    "atan2": np.arctan2,
    "hypot": np.hypot,
}
BINARY = ("pow", "fmod", "atan2", "hypot")
C_TYPES = {16: "_Float16", 32: "float", 64: "double"}


def maths_kernel(name, bits):
    real, count = C_TYPES[bits], 1 + (name in BINARY)
    return f"""extern "C" DEVICE {real} __ocml_{name}_f{bits}({", ".join([real] * count)});
        KERNEL {name}_{bits}({real}* x, {real}* y) {{
          x[INDEX] = __ocml_{name}_f{bits}({", ".join(["x[INDEX]", "y[INDEX]"][:count])});
        }}"""


@pytest.mark.parametrize("bits", C_TYPES)
@pytest.mark.parametrize("target", ["gfx900", "gfx942"])
def test_maths_is_within_a_few_units_in_the_last_place(target, bits):
    code = compile_kernels("".join(maths_kernel(name, bits) for name in FUNCTIONS), target)
    rng, limits = np.random.default_rng(bits), np.finfo(f"float{bits}")
    wide = np.ldexp(rng.uniform(-1, 1, 250), rng.integers(limits.minexp + 8, limits.maxexp, 250))
    values = np.concatenate([rng.normal(0, 3, 256), wide, [0, 1, -1, np.inf, -np.inf, np.nan]]).astype(limits.dtype)
    others = rng.permutation(values)
    for name, function in FUNCTIONS.items():
        if (name, bits) == ("sin", 16):
            continue  # ROCm 5.2's source has a test reversed, and returns NaN for every finite value
        found = values.copy()
        launch(code, f"{name}_{bits}", len(found), 128, found, others)
        with np.errstate(all="ignore"):
            expected = function(*[x.astype(float) for x in (values, others)][: 1 + (name in BINARY)]).astype(
                limits.dtype
            )
        np.testing.assert_allclose(found, expected, rtol=4 * limits.eps, atol=limits.tiny, err_msg=name)


ACROSS_LANES = """
#define OCKL(name, ...) extern "C" DEVICE int __ockl_##name(__VA_ARGS__)
OCKL(wfred_add_i32, int); OCKL(wfred_min_i32, int); OCKL(wfscan_add_i32, int, bool); OCKL(activelane_u32);
KERNEL across_lanes(const int* in, int (*out)[256]) {
  int x = in[INDEX];
  out[0][INDEX] = __ockl_wfred_add_i32(x);
  out[1][INDEX] = __ockl_wfred_min_i32(x);
  out[2][INDEX] = __ockl_wfscan_add_i32(x, true);
  out[3][INDEX] = __ockl_wfscan_add_i32(x, false);
  out[4][INDEX] = __builtin_amdgcn_ds_bpermute(4 * (ITEM + 5), x);
  out[5][INDEX] = __builtin_amdgcn_ds_permute(4 * (ITEM + 5), x);
  out[6][INDEX] = __builtin_amdgcn_readlane(x, GROUP);
  if (x & 1) {
    out[7][INDEX] = __ockl_activelane_u32();
    out[8][INDEX] = __builtin_amdgcn_readfirstlane(x);
  }
}"""


@pytest.mark.parametrize("target", TARGETS)
def test_operations_across_lanes(target):
    x, out = np.random.default_rng(0).integers(-999, 999, (4, 64), np.int32), np.zeros((9, 4, 64), np.int32)
    launch(compile_kernels(ACROSS_LANES, target), "across_lanes", 256, 64, x, out)
    odd = x & 1
    expected = [
        *(x.sum(1)[:, None], x.min(1)[:, None], x.cumsum(1), x.cumsum(1) - x),
        *(np.roll(x, -5, 1), np.roll(x, 5, 1), x.diagonal()[:, None]),
        *((odd.cumsum(1) - 1) * odd, x[range(4), odd.argmax(1)][:, None] * odd),
    ]
    np.testing.assert_array_equal(out, np.broadcast_arrays(*expected))


@pytest.mark.parametrize(("flags", "expected"), [((), 2.0**-127), (("-fgpu-flush-denormals-to-zero",), 0)])
def test_the_denormal_mode_of_the_kernel_is_obeyed(flags, expected):
    values = np.array([2.0**-126, 0.5, 1, 3], np.float32)
    launch(compile_kernels("KERNEL k(float* x) { x[0] *= x[1]; x[2] /= x[3]; }", flags=flags), "k", 1, 1, values)
    assert (values[0], values[2]) == (expected, np.float32(1 / 3))
