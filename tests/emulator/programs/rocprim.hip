#include "device.h"

#include <algorithm>
#include <iostream>
#include <numeric>
#include <random>
#include <rocprim/device/device_merge_sort.hpp>
#include <rocprim/device/device_radix_sort.hpp>
#include <rocprim/device/device_reduce.hpp>
#include <rocprim/device/device_scan.hpp>

// rocPRIM is called once to size its workspace, and again to do the work.
template <class F> void twice(F call) {
  size_t bytes = 0;
  CHECK(call(nullptr, bytes));
  OnDevice<char> workspace(bytes);
  CHECK(call(workspace.data, bytes));
  CHECK(hipDeviceSynchronize());
}
#define RUN(name, ...) twice([&](void* work, size_t& bytes) { return rocprim::name(work, bytes, __VA_ARGS__); })

void check(size_t n) {
  std::mt19937 random(n);
  std::vector<int> ints(n), expected(n), order(n);
  std::vector<float> floats(n);
  std::vector<double> doubles(n);
  for (size_t i = 0; i < n; i++) {
    ints[i] = (int)(random() % 20001) - 10000;
    floats[i] = ints[i] / 7.0f;
    doubles[i] = ints[i] / 4.0;
    order[i] = i;
  }
  OnDevice<int> in(ints), out(n), sum(1), indices(order);
  OnDevice<float> keys(floats), sorted(n);
  OnDevice<double> reals(doubles), sums(n);

  RUN(reduce, in.data, sum.data, n, rocprim::plus<int>());
  report("reduce", sum.read()[0] == std::accumulate(ints.begin(), ints.end(), 0));

  RUN(inclusive_scan, in.data, out.data, n, rocprim::plus<int>());
  std::partial_sum(ints.begin(), ints.end(), expected.begin());
  report("inclusive_scan", out.read() == expected);

  RUN(exclusive_scan, reals.data, sums.data, 0.5, n, rocprim::plus<double>());
  std::exclusive_scan(doubles.begin(), doubles.end(), doubles.begin(), 0.5);
  report("exclusive_scan", sums.read() == doubles);

  RUN(merge_sort, in.data, out.data, n, rocprim::less<int>());
  std::sort(ints.begin(), ints.end());
  report("merge_sort", out.read() == ints);

  RUN(radix_sort_pairs, keys.data, sorted.data, indices.data, out.data, n);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return floats[a] < floats[b]; });
  std::sort(floats.begin(), floats.end());
  report("radix_sort_pairs", sorted.read() == floats && out.read() == order);
}

int main(int argc, char** argv) {
  for (int i = 1; i < argc; i++) check(atol(argv[i]));
}
