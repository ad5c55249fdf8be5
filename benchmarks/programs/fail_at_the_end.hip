// fail_at_the_end COUNT: launches of eight kernels on two streams, then one whose work-group the queue refuses.
#include <hip/hip_runtime.h>

template <int Step> __global__ void update(float *values, const float *weights, int count) {
    if (threadIdx.x < count) values[threadIdx.x] += Step * weights[threadIdx.x];
}

int main(int, char **argv) {
    void (*kernels[])(float *, const float *, int) = {update<1>, update<2>, update<3>, update<4>,
                                                      update<5>, update<6>, update<7>, update<8>};
    hipStream_t streams[2];
    float *buffers[16];
    for (auto &stream : streams) hipStreamCreate(&stream);
    for (auto &buffer : buffers) hipMalloc(&buffer, 1 << 20);
    for (long i = 0, count = atol(argv[1]); i < count; i++) {
        kernels[i % 8]<<<1, 64, 0, streams[i % 2]>>>(buffers[i % 16], buffers[i % 7], i % 64);
        if (i % 5000 == 4999) hipDeviceSynchronize();
    }
    update<1><<<1, dim3(2048, 2048, 1024), 0, streams[0]>>>(buffers[0], buffers[1], 64);
    hipDeviceSynchronize();
}
