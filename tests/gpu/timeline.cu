// Programs whose speed is more than the sum of their kernels. $SCENARIO selects one, and $LEVEL is its parameter.
#include <cuda_runtime.h>
#include <unistd.h>
#include <cstdio>
#include <cstdlib>
#include <string>

constexpr unsigned element_count = 1 << 25, byte_count = element_count * sizeof(float);

extern "C" __global__ void iterate(float *values, int iteration_count) {
  float value = threadIdx.x;
  for (int iteration = 0; iteration < iteration_count; iteration++) value = value * 0.999f + 0.5f;
  values[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

extern "C" __global__ void tiny(float *values, int iteration_count) {
  for (int iteration = 0; iteration < iteration_count; iteration++) values[0] = sqrtf(values[0] + 2);
}

extern "C" __global__ void gather(const float *input, float *output, unsigned count, unsigned stride) {
  unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) output[index] = input[index * stride % element_count];
}

// Its registers do not fit a block of 1024 threads.
extern "C" __global__ void __maxnreg__(128) wide(unsigned *values, int round_count) {
  unsigned state[80], sum = 0;
#pragma unroll
  for (int index = 0; index < 80; index++) state[index] = threadIdx.x + index;
  while (round_count--)
#pragma unroll
    for (int index = 0; index < 80; index++) state[index] = state[index] * state[(index + 17) % 80] + 1;
#pragma unroll
  for (int index = 0; index < 80; index++) sum += state[index];
  values[threadIdx.x] = sum;
}

int main() {
  std::string scenario = getenv("SCENARIO");
  int level = atoi(getenv("LEVEL"));
  float *input, *output;
  cudaMalloc(&input, byte_count), cudaMalloc(&output, byte_count);

  if (scenario == "streams") {  // the number of streams
    cudaStream_t streams[8];
    for (auto &stream : streams) cudaStreamCreate(&stream);
    for (int index = 0; index < 8; index++) iterate<<<132, 256, 0, streams[index % level]>>>(output, 1000000);
  } else if (scenario == "copies") {  // the number of copies and memsets
    for (int index = 0; index < level; index++)
      cudaMemsetAsync(input, 0, byte_count), cudaMemcpyAsync(output, input, byte_count, cudaMemcpyDeviceToDevice);
    iterate<<<132, 256>>>(output, 500000);
  } else if (scenario == "host") {  // milliseconds between two launches
    iterate<<<132, 256>>>(output, 500000);
    cudaDeviceSynchronize(), usleep(level * 1000);
    iterate<<<132, 256>>>(output, 500000);
  } else if (scenario == "tiny") {  // the length of a kernel that is a thousandth of the device time
    iterate<<<132, 256>>>(output, 5000000);
    tiny<<<1, 1>>>(input, level);
  } else if (scenario == "warm-up") {  // the stride; empty launches come first, in other shapes and in the real one
    for (int block_count : {1, 2, 3, int(element_count / 256)}) gather<<<block_count, 256>>>(input, output, 0, level);
    for (int index = 0; index < 20; index++) gather<<<element_count / 256, 256>>>(input, output, element_count, level);
  } else if (scenario == "block-size") {  // of the second launch, whose error is not checked
    for (int block_size : {256, level}) wide<<<132, block_size>>>((unsigned *)output, 2000);
  }
  printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
