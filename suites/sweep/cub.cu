// Each block sorts its tile and takes the running sum, several times over, with CUB's block primitives.
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>

#include "driver.cuh"

constexpr int THREADS = 128, ITEMS = 16, TILES = 1024, COUNT = THREADS * ITEMS * TILES;
using Sort = cub::BlockRadixSort<unsigned, THREADS, ITEMS>;
using Scan = cub::BlockScan<unsigned, THREADS>;

__global__ void sort_and_scan(const float *in, float *out) {
  __shared__ union {
    Sort::TempStorage sort;
    Scan::TempStorage scan;
  } shared;
  int first = blockIdx.x * THREADS * ITEMS + threadIdx.x;
  unsigned keys[ITEMS];
  for (int i = 0; i < ITEMS; i++) keys[i] = __float_as_uint(in[first + i * THREADS]);
  for (int round = 0; round < 4; round++) {
    Sort(shared.sort).Sort(keys);
    __syncthreads();
    Scan(shared.scan).InclusiveSum(keys, keys);
    __syncthreads();
  }
  for (int i = 0; i < ITEMS; i++) out[first + i * THREADS] = keys[i] >> 16;
}

int main() { return drive(sort_and_scan, TILES, THREADS, COUNT, COUNT); }
