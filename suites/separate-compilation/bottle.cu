// Follows a million particles, and prints their mean energy and spread.
#include <cuda_runtime.h>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "particle.cuh"
#ifndef __CUDACC_RDC__
#define WHOLE_PROGRAM
#include "physics.cu"
#endif

constexpr int PARTICLES = 1 << 20, STEPS = 400;

__global__ void follow(float2 *results, int steps) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  Particle p = {{}, {.3f, 0, .4f * i / PARTICLES}, i * 2654435761u};
  for (int step = 0; step < steps; step++) {
    push(p, field(p.at), .05f);
    collide(p, .002f);
  }
  results[i] = {norm3df(p.velocity.x, p.velocity.y, p.velocity.z), fabsf(p.at.z)};
}

static void check(cudaError_t status) {
  if (status != cudaSuccess) fprintf(stderr, "%s\n", cudaGetErrorString(status)), exit(1);
}

int main() {
  std::vector<float2> results(PARTICLES);
  float2 *device_results;
  check(cudaMalloc(&device_results, PARTICLES * sizeof(float2)));
  for (int run = 0; run < 4; run++) follow<<<PARTICLES / 256, 256>>>(device_results, STEPS);
  check(cudaMemcpy(results.data(), device_results, PARTICLES * sizeof(float2), cudaMemcpyDeviceToHost));
  double energy = 0, spread = 0;
  for (float2 result : results) energy += result.x * result.x / 2, spread += result.y;
  printf("energy=%.6f spread=%.6f\n", energy / PARTICLES, spread / PARTICLES);
}
