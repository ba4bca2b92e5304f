// A matrix product in which each thread keeps an 8 x 8 tile in registers, with CUTLASS's thread-level multiply-add.
#include <cutlass/gemm/thread/mma.h>

#include "driver.cuh"

constexpr int SIZE = 2048, DEPTH = 256, TILE = 8, STEP = 4, THREADS = 128;
using Mma = cutlass::gemm::thread::Mma<cutlass::gemm::GemmShape<TILE, TILE, STEP>, float, cutlass::layout::ColumnMajor,
                                       float, cutlass::layout::RowMajor, float, cutlass::layout::RowMajor>;
using Strip = cutlass::AlignedArray<float, TILE, 16>;

__global__ void product(const float *in, float *out) {
  int row = blockIdx.y * TILE, column = (blockIdx.x * THREADS + threadIdx.x) * TILE;
  const float *left = in + row, *right = in + SIZE * DEPTH + column;
  Mma::FragmentA a;
  Mma::FragmentB b;
  Mma::FragmentC sum;
  sum.clear();
  for (int depth = 0; depth < DEPTH; depth += STEP) {
    for (int k = 0; k < STEP; k++) {
      Strip from_left = *reinterpret_cast<const Strip *>(left + (depth + k) * SIZE);
      Strip from_right = *reinterpret_cast<const Strip *>(right + (depth + k) * SIZE);
      for (int i = 0; i < TILE; i++) {
        a[k * TILE + i] = from_left[i];
        b[k * TILE + i] = from_right[i];
      }
    }
    Mma()(sum, a, b, sum);
  }
  for (int i = 0; i < TILE; i++)
    for (int j = 0; j < TILE; j++) out[(row + i) * SIZE + column + j] = sum[i * TILE + j];
}

int main() { return drive(product, dim3(SIZE / TILE / THREADS, SIZE / TILE), THREADS, 2 * SIZE * DEPTH, SIZE * SIZE); }
