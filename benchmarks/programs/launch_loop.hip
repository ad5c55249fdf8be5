// Prints the host time of one launch, in nanoseconds: launch_loop COUNT. The kernel has the arguments of an
// element-wise operator in a tensor library, and they change from launch to launch.
#include <hip/hip_runtime.h>
#include <time.h>

struct Layout {
    int sizes[4], strides[4];
};

extern "C" __global__ void scale_add(float *out, const float *a, const float *b, float scale, long count,
                                     Layout layout) {
    long i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] = scale * a[i * layout.strides[0]] + b[i];
}

static double thread_nanoseconds() {
    timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int, char **argv) {
    const int burst = 1000; // less than a ring, so that no launch waits for the GPU
    long count = atol(argv[1]);
    float *pool;
    if (hipMalloc(&pool, 1 << 20)) return 1;
    double spent = 0;
    for (int first = -burst; first < count; first += burst) {
        double start = thread_nanoseconds();
        for (int i = first + burst; i < first + 2 * burst; i++)
            scale_add<<<4, 256>>>(pool + i % 977, pool + i % 499, pool + i % 31, i * .5f, 1000 + i % 24,
                                  Layout{{i % 7 + 1, 8, 16, 1}, {1, 128, 16, 1}});
        if (first >= 0) spent += thread_nanoseconds() - start; // the first burst loads the code
        if (hipDeviceSynchronize()) return 1;
    }
    printf("%f\n", spent / count);
}
