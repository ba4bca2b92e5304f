// A kernel that keeps 64 values in registers, and spills under a register limit.
#include <cuda_runtime.h>
#include <cstdio>

__global__ void hungry(unsigned *out, int rounds) {
  unsigned held[64], sum = 0;
#pragma unroll
  for (int i = 0; i < 64; i++) held[i] = threadIdx.x + i;
  while (rounds--)
#pragma unroll
    for (int i = 0; i < 64; i++) held[i] = held[i] * held[(i + 17) % 64] + 1;
#pragma unroll
  for (int i = 0; i < 64; i++) sum += held[i];
  out[threadIdx.x] = sum;
}

int main() {
  unsigned *out;
  cudaMalloc(&out, 1024);
  for (int i = 0; i < 4; i++) hungry<<<1024, 256>>>(out, 200);
  puts(cudaGetErrorName(cudaDeviceSynchronize()));
}
