// rocPRIM's cross-lane code, at full and at partial wavefront sizes. All of it is right on either kind of GPU.
#include <hip/hip_runtime.h>
#include <rocprim/rocprim.hpp>

constexpr unsigned WHOLE = rocprim::device_warp_size();

template <typename T, unsigned Lanes> __device__ void across_lanes(T *data, int *heads) {
    using Reduce = rocprim::warp_reduce<T, Lanes>;
    __shared__ typename Reduce::storage_type reducing;
    __shared__ typename rocprim::warp_scan<T, Lanes>::storage_type scanning;
    T value = data[threadIdx.x];
    Reduce().reduce(value, value, reducing);
    Reduce().head_segmented_reduce(value, value, heads[threadIdx.x], reducing);
    rocprim::warp_scan<T, Lanes>().inclusive_scan(value, value, scanning);
    rocprim::warp_sort<T, Lanes>().sort(value);
    data[threadIdx.x] = value;
}

__global__ void whole(float *data, int *heads) { across_lanes<float, WHOLE>(data, heads); }
__global__ void half_or_whole(double *data, int *heads) { across_lanes<double, 32>(data, heads); }
__global__ void part(int *data, int *heads) { across_lanes<int, 16>(data, heads); }

__global__ void __launch_bounds__(256) across_group(unsigned *data) {
    unsigned keys[2] = {data[threadIdx.x], data[threadIdx.x + 256]};
    rocprim::block_radix_sort<unsigned, 256, 2>().sort(keys);
    rocprim::block_scan<unsigned, 256>().inclusive_scan(keys[0], keys[0]);
    rocprim::block_reduce<unsigned, 256>().reduce(keys[1], keys[1]);
    data[threadIdx.x] = keys[0] + keys[1];
}
