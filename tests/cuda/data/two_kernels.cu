// for mode in none speed size; do nvcc -gencode=arch=compute_90,code=compute_90 --compress-mode=$mode -fatbin two_kernels.cu -o $mode.fatbin; done
__global__ void fill(float *data) { data[threadIdx.x] = 1; }
__global__ void square(float *data) { data[threadIdx.x] *= data[threadIdx.x]; }
