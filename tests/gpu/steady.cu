// Five kernels whose time is proportional to ROUNDS. SALT changes their machine code, but not their work.
#include <cuda_runtime.h>
#include <cstdio>
#include <initializer_list>

template <int N> __global__ void churn(unsigned *out) {
  unsigned x = threadIdx.x + N;
#pragma unroll 10
  for (int i = 0; i < ROUNDS * N; i++) x = (x ^ x >> 7) * (0x9e3779b1u + 2 * SALT);
  out[threadIdx.x] = x;
}

int main() {
  unsigned *out;
  cudaMalloc(&out, 4096);
  for (int i = 0; i < 10; i++)
    for (auto kernel : {churn<1>, churn<2>, churn<3>, churn<4>, churn<5>}) kernel<<<1024, 256>>>(out);
  puts(cudaGetErrorName(cudaDeviceSynchronize()));
}
