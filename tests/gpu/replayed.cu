// A kernel that counts its launches in place, so that unrestored memory is detected. The first argument selects
// a behaviour that makes replay unsound.
#include <cuda_runtime.h>
#include <cstdio>
#include <string>

#ifndef STEP
#define STEP 1
#endif
// Host and kernel must use the same value, so a kernel built with another value faults in this program.
#ifndef BIAS
#define BIAS 0
#endif

// With -DSTATE=__device__ or __constant__, the kernel reads a variable that only its own program has set.
#ifdef STATE
STATE int rounds;
#else
constexpr int rounds = 10 * ROUNDS;
#endif

// Waits for the host, with a timeout.
__global__ void spin(volatile int *released) {
  for (long long end = clock64() + 30000000000; !*released && clock64() < end;) {}
}

extern "C" __global__ void count(size_t biased) {
  float *counter = (float *)(biased + BIAS) + blockIdx.x * blockDim.x + threadIdx.x, x = *counter;
#pragma unroll 10
  for (int i = 0; i < rounds; i++) x = x * 0.999f + 0.5f;
  *counter += x > 0 ? STEP : 0;
}

int main(int argc, char **argv) {
  std::string mode = argc > 1 ? argv[1] : "plain";
  void *extra;
  cudaStream_t stream, beside;
  if (mode == "reset") cudaMalloc(&extra, 64), cudaDeviceReset();
  cudaStreamCreate(&stream), cudaStreamCreateWithFlags(&beside, cudaStreamNonBlocking);
#ifdef STATE
  int round_count = 10 * ROUNDS;
  cudaMemcpyToSymbol(rounds, &round_count, sizeof round_count);
#endif
  if (mode == "managed") cudaMallocManaged(&extra, 64);
  if (mode == "mapped") cudaHostAlloc(&extra, 64, cudaHostAllocMapped);
  if (mode == "pool") cudaMallocAsync(&extra, 64, stream);
  if (mode == "waits") cudaLaunchHostFunc(stream, [](void *) {}, nullptr);
  if (mode == "texture") {
    cudaArray_t array;
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaMallocArray(&array, &format, 16, 16);
  }
  if (mode == "graph") {
    cudaGraph_t graph;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaStreamEndCapture(stream, &graph);
  }
  if (mode == "large") {
    size_t free, total;
    cudaMemGetInfo(&free, &total), cudaMalloc(&extra, free / 5 * 3);
  }

  float *counters, counted = 0;
  cudaMalloc(&counters, 1 << 20), cudaMemset(counters, 0, 1 << 20);
  int *released, yes = 1;
  cudaMalloc(&released, sizeof yes), cudaMemset(released, 0, sizeof yes);
  for (int i = 0; i < 8; i++) {
    if (mode == "queued" && i == 1) spin<<<1, 1, 0, stream>>>(released);
    count<<<1024, 256, 0, stream>>>(size_t(counters) - BIAS);
  }
  cudaMemcpyAsync(released, &yes, sizeof yes, cudaMemcpyHostToDevice, beside);
  if (cudaMemcpy(&counted, counters, sizeof counted, cudaMemcpyDeviceToHost)) return 1;
  printf("counted=%g\n", counted);
}
