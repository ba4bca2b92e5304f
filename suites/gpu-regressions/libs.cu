// CUB, cooperative groups and libcu++. Each toolkit brings its own headers, so a change here may be the library's, not the compiler's.
#include "bench.cuh"

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda/atomic>
#include <cuda/std/complex>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_store.cuh>
#include <cub/device/device_scan.cuh>
constexpr int N = 1 << 24;

KERNEL __launch_bounds__(256) block_radix(const u32 *in, u32 *out) {
  typedef cub::BlockRadixSort<u32, 256, 16> Sort; __shared__ Sort::TempStorage tmp;
  u32 k[16]; size_t base = size_t(blockIdx.x) * 4096;
  cub::LoadDirectStriped<256>(threadIdx.x, in + base, k);
  Sort(tmp).SortBlockedToStriped(k);
  cub::StoreDirectStriped<256>(threadIdx.x, out + base, k);
}

// A strict total order with several branches.
struct Fussy { __device__ bool operator()(u32 a, u32 b) const {
  if (a % 11 != b % 11) return a % 11 < b % 11;
  if (__popc(a) != __popc(b)) return __popc(a) > __popc(b);
  return a < b; } };
KERNEL __launch_bounds__(256) block_merge(const u32 *in, u32 *out) {
  typedef cub::BlockMergeSort<u32, 256, 8> Sort; __shared__ Sort::TempStorage tmp;
  u32 k[8]; size_t base = size_t(blockIdx.x) * 2048;
  cub::LoadDirectBlocked(threadIdx.x, in + base, k);
  Sort(tmp).Sort(k, Fussy());
  cub::StoreDirectBlocked(threadIdx.x, out + base, k);
}

// Composition of affine maps modulo 2^32, packed in 64 bits: associative but not commutative.
struct Compose { __host__ __device__ u64 operator()(u64 f, u64 g) const {
  u32 a = u32(g >> 32) | 1; return u64(a * (u32(f >> 32) | 1)) << 32 | u32(a * u32(f) + u32(g)); } };

constexpr int T = 1 << 20, M = T - 1;  // threads and index mask for the kernels below

// Cooperative-groups reduction in tiles of 8 lanes.
KERNEL tile_reduce(const float *in, float *out, int reps) {
  namespace cg = cooperative_groups;
  auto g = cg::tiled_partition<8>(cg::this_thread_block()); int t = TID; float x = in[t & M];
  for (int r = 0; r < reps; r++) x = x * .5f + cg::reduce(g, x, cg::plus<float>()) * .0625f;
  out[t] = x;
}

// Shared-memory histogram through cuda::atomic_ref<float>; the sums are small integers, so exact.
KERNEL atomic_ref_f32(const u32 *in, float *out, int reps) {
  __shared__ float bins[256]; bins[threadIdx.x] = 0; __syncthreads();
  int t = TID;
  for (int r = 0; r < reps; r++) {
    u32 v = in[(t + r * 999) & M];
    cuda::atomic_ref<float, cuda::thread_scope_block>(bins[v & 255]).fetch_add(float(1 + (v >> 28)), cuda::memory_order_relaxed);
  }
  __syncthreads(); out[t] = bins[threadIdx.x];
}

// Repeated squaring of a small complex matrix, under a register cap.
template <int D> DEV void square_matrix(const double *in, double *out, int reps) {
  typedef cuda::std::complex<double> C; int t = TID; C a[D][D];
  for (int i = 0; i < D; i++) for (int j = 0; j < D; j++) a[i][j] = C(in[(t + (i * D + j) * 1024) & M], in[(t + (i * D + j) * 1024 + 512) & M]) * (.3 / D);
  for (int r = 0; r < reps; r++) {
    C b[D][D];
    for (int i = 0; i < D; i++) for (int j = 0; j < D; j++) { C s(i == j ? .1 : 0.); for (int k = 0; k < D; k++) s += a[i][k] * a[k][j]; b[i][j] = s; }
    for (int i = 0; i < D; i++) for (int j = 0; j < D; j++) a[i][j] = b[i][j];
  }
  double s = 0; for (int i = 0; i < D; i++) s += a[i][i].real();
  out[t] = s;
}
KERNEL __launch_bounds__(256, 8) complex2x2(const double *in, double *out, int reps) { square_matrix<2>(in, out, reps); }
KERNEL __launch_bounds__(256, 4) complex4x4(const double *in, double *out, int reps) { square_matrix<4>(in, out, reps); }

int main(int argc, char **argv) {
  if (argc > 1) g_only = argv[1];
  u32 *u = dev_random<u32>(N), *ou = dev_alloc<u32>(N);
  u64 *w = dev_random<u64>(N), *ow = dev_alloc<u64>(N);
  size_t bytes = 0; CK(cub::DeviceScan::InclusiveScan(nullptr, bytes, w, ow, Compose(), N));
  u8 *tmp = dev_alloc<u8>(bytes);
  bench("block_radix", ou, N, [&] { block_radix<<<N / 4096, 256>>>(u, ou); });
  bench("block_merge", ou, N, [&] { block_merge<<<N / 2048, 256>>>(u, ou); });
  bench("device_scan", ow, N, [&] { CK(cub::DeviceScan::InclusiveScan(tmp, bytes, w, ow, Compose(), N)); });
  float *f = dev_random<float>(T), *of = dev_alloc<float>(T);
  double *d = dev_random<double>(T), *od = dev_alloc<double>(T);
  bench("tile_reduce", of, T, [&] { tile_reduce<<<T / 256, 256>>>(f, of, 384); });
  bench("atomic_ref_f32", of, T, [&] { atomic_ref_f32<<<T / 256, 256>>>(u, of, 32); });
  bench("complex2x2", od, T, [&] { complex2x2<<<T / 256, 256>>>(d, od, 12); });
  bench("complex4x4", od, T / 4, [&] { complex4x4<<<T / 1024, 256>>>(d, od, 4); });
  return 0;
}
