// Times one launch of each kernel, from the call to the end of the wait, and checks its result.
#include <hip/hip_runtime.h>

#include <chrono>
#include <cstdio>
#include <iostream>
#include <numeric>
#include <rocprim/device/device_reduce.hpp>
#include <vector>

__global__ void saxpy(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

__global__ void add_up(const float* x, float* total) { atomicAdd(total, x[blockIdx.x * blockDim.x + threadIdx.x]); }

__global__ void multiply(int n, const float* a, const float* b, float* c) {
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[blockIdx.x * n + k] * b[k * n + threadIdx.x];
  c[blockIdx.x * n + threadIdx.x] = sum;
}

template <class F> void time(const char* name, const float* result, float expected, F work) {
  auto start = std::chrono::steady_clock::now();
  work();
  if (hipDeviceSynchronize()) exit(1);
  std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  float found;
  if (hipMemcpy(&found, result, sizeof found, hipMemcpyDeviceToHost) || found != expected) exit(1);
  printf("%s %f\n", name, taken.count());
}

int main() {
  const int n = 1 << 20;
  std::vector<float> ones(n, 1);
  float *x, *y, *work;
  size_t bytes = n * sizeof(float);
  for (float** buffer : {&x, &y, &work})
    if (hipMalloc(buffer, bytes) || hipMemcpy(*buffer, ones.data(), bytes, hipMemcpyHostToDevice)) return 1;
  saxpy<<<1, 1>>>(0, 0, x, y);  // loads the code object
  if (hipDeviceSynchronize()) return 1;

  time("saxpy", y + n - 1, 3, [&] { saxpy<<<n / 256, 256>>>(n, 2, x, y); });
  time("reduce", y, 100000, [&] { (void)rocprim::reduce(work, bytes, x, y, 100000, rocprim::plus<float>()); });
  time("atomics", y + 1, 3 + n, [&] { add_up<<<n / 256, 256>>>(x, y + 1); });
  time("multiply", y, 256, [&] { multiply<<<256, 256>>>(256, x, x, y); });
  time("launches", y, 1256, [&] {
    for (int i = 0; i < 1000; i++) saxpy<<<1, 64>>>(64, 1, x, y);
  });
}
