// What the test programs share. Each prints one line for each of its checks.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call) \
  if (int status = (call)) exit((fprintf(stderr, "%s gave %d\n", #call, status), 1))

template <class T> struct OnDevice {
  T* data;
  size_t count;
  OnDevice(size_t count) : count(count) { CHECK(hipMalloc(&data, count * sizeof(T))); }
  OnDevice(const std::vector<T>& values) : OnDevice(values.size()) {
    CHECK(hipMemcpy(data, values.data(), count * sizeof(T), hipMemcpyHostToDevice));
  }
  ~OnDevice() { CHECK(hipFree(data)); }
  std::vector<T> read() const {
    std::vector<T> values(count);
    CHECK(hipMemcpy(values.data(), data, count * sizeof(T), hipMemcpyDeviceToHost));
    return values;
  }
};

inline void report(const char* name, bool right) { printf("%s %s\n", name, right ? "right" : "WRONG"); }
