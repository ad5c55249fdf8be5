// The library's precompiled kernels, against the same generators compiled for the host.
#include "device.h"

#include <cmath>
#define FQUALIFIERS __forceinline__ __host__ __device__
#include <rocrand/rocrand.h>
#include <rocrand/rocrand_kernel.h>
#include <rocrand/rocrand_sobol32_precomputed.h>

const size_t COUNT = 4096;
const unsigned long long SEED = 123456789;

template <class T, class F> std::vector<T> generate(rocrand_rng_type type, F call) {
  rocrand_generator generator;
  OnDevice<T> out(COUNT);
  CHECK(rocrand_create_generator(&generator, type));
  if (type != ROCRAND_RNG_QUASI_SOBOL32) CHECK(rocrand_set_seed(generator, SEED));
  CHECK(call(generator, out.data, COUNT));
  auto values = out.read();
  CHECK(rocrand_destroy_generator(generator));
  return values;
}

// Value i is the first of subsequence i.
template <class State> bool are_first_draws(const std::vector<unsigned>& values) {
  for (size_t i = 0; i < COUNT; i++) {
    State state;
    rocrand_init(SEED, i, 0, &state);
    if (rocrand(&state) != values[i]) return false;
  }
  return true;
}

int main() {
  const auto PHILOX = ROCRAND_RNG_PSEUDO_PHILOX4_32_10;
  auto bits = generate<unsigned>(PHILOX, rocrand_generate);
  auto floats = generate<float>(PHILOX, [](auto g, auto out, auto n) { return rocrand_generate_normal(g, out, n, 0, 1); });
  auto doubles = generate<double>(
      PHILOX, [](auto g, auto out, auto n) { return rocrand_generate_normal_double(g, out, n, 0, 1); });
  auto sobol = generate<unsigned>(ROCRAND_RNG_QUASI_SOBOL32, rocrand_generate);

  rocrand_state_philox4x32_10 for_bits, for_floats, for_doubles;
  for (auto* state : {&for_bits, &for_floats, &for_doubles}) rocrand_init(SEED, 0, 0, state);
  rocrand_state_sobol32 for_sobol;
  rocrand_init(h_sobol32_direction_vectors, 0, &for_sobol);
  int wrong[4] = {};
  double2 pair;
  for (size_t i = 0; i < COUNT; i++) {
    wrong[0] += bits[i] != rocrand(&for_bits);
    wrong[1] += !(std::abs(floats[i] - rocrand_normal(&for_floats)) < 1e-4);
    if (i % 2 == 0) pair = rocrand_normal_double2(&for_doubles);
    wrong[2] += !(std::abs(doubles[i] - (i % 2 ? pair.y : pair.x)) < 1e-12);
    wrong[3] += sobol[i] != rocrand(&for_sobol);
  }
  report("philox", !wrong[0]);
  report("normal_float", !wrong[1]);
  report("normal_double", !wrong[2]);
  report("sobol32", !wrong[3]);
  report("mrg32k3a", are_first_draws<rocrand_state_mrg32k3a>(generate<unsigned>(ROCRAND_RNG_PSEUDO_MRG32K3A, rocrand_generate)));
  report("xorwow", are_first_draws<rocrand_state_xorwow>(generate<unsigned>(ROCRAND_RNG_PSEUDO_XORWOW, rocrand_generate)));
}
