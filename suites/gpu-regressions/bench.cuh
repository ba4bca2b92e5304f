// What both programs share: random inputs, and a loop that launches a kernel and prints its checksum.
#pragma once
#include <cuda_runtime.h>
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <type_traits>
#include <vector>
typedef uint32_t u32; typedef unsigned long long u64; typedef uint8_t u8;
#define CK(x) do { cudaError_t e_ = (x); if (e_ != cudaSuccess) { \
  fprintf(stderr, "CUDA error at line %d: %s\n", __LINE__, cudaGetErrorString(e_)); exit(2); } } while (0)
#define KERNEL extern "C" __global__ void
#define DEV static __device__ __forceinline__
#define TID (blockIdx.x * blockDim.x + threadIdx.x)
static u64 g_seed = 0x1234567887654321ull;
static u64 next_random() { g_seed ^= g_seed << 13; g_seed ^= g_seed >> 7; g_seed ^= g_seed << 17; return g_seed; }
template <class T> static T *dev_alloc(size_t n) { T *p; CK(cudaMalloc((void **)&p, n * sizeof(T))); return p; }
// Floating-point values lie in [0.25, 1.25); integers are never zero.
template <class T> static T *dev_random(size_t n) {
  std::vector<T> h(n);
  for (auto &v : h) {
    u64 r = next_random();
    if constexpr (std::is_floating_point<T>::value) v = T(0.25 + double(r >> 40) / 16777216.0);
    else { v = T(r ^ (r >> 32)); if (v == 0) v = 1; }
  }
  T *p = dev_alloc<T>(n); CK(cudaMemcpy(p, h.data(), n * sizeof(T), cudaMemcpyHostToDevice)); return p;
}
static const char *g_only;  // optional argv[1]: run only this kernel
// 12 timed launches, output cleared before each. Integer checksums are exact hashes;
// floating-point ones are sums and should be compared with a tolerance.
template <class T, class F> static void bench(const char *name, T *out, size_t n, F launch) {
  if (g_only && strcmp(g_only, name)) return;
  cudaEvent_t a, b; CK(cudaEventCreate(&a)); CK(cudaEventCreate(&b));
  float ms[12];
  for (float &t : ms) {
    CK(cudaMemsetAsync(out, 0, n * sizeof(T)));
    CK(cudaEventRecord(a)); launch(); CK(cudaGetLastError()); CK(cudaEventRecord(b));
    CK(cudaEventSynchronize(b)); CK(cudaEventElapsedTime(&t, a, b));
  }
  std::sort(ms, ms + 12);
  std::vector<T> h(n); CK(cudaMemcpy(h.data(), out, n * sizeof(T), cudaMemcpyDeviceToHost));
  printf("kernel=%s median_us=%.2f checksum=", name, 500.0 * (ms[5] + ms[6]));
  if constexpr (std::is_floating_point<T>::value) { double s = 0; for (T v : h) s += v; printf("%.6e\n", s); }
  else { u64 s = 0; for (T v : h) s = s * 0x100000001b3ull + u64(v); printf("%llu\n", s); }
  fflush(stdout); CK(cudaEventDestroy(a)); CK(cudaEventDestroy(b));
}
