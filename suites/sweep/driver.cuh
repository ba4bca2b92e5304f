// Fills an input, launches a kernel a few times, and prints the sum of its output.
#pragma once
#include <stdio.h>
#include <stdlib.h>

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(status));
  exit(2);
}

// The inputs lie in [0.25, 1.25). The kernel must write every output.
static int drive(void (*kernel)(const float *, float *), dim3 grid, int threads, int inputs, int outputs) {
  float *host = (float *)malloc((inputs > outputs ? inputs : outputs) * sizeof(float)), *in, *out;
  unsigned state = 1;
  for (int i = 0; i < inputs; i++) {
    state = state * 1664525u + 1013904223u;
    host[i] = 0.25f + (state >> 8) / 16777216.0f;
  }
  check(cudaMalloc(&in, inputs * sizeof(float)));
  check(cudaMalloc(&out, outputs * sizeof(float)));
  check(cudaMemcpy(in, host, inputs * sizeof(float), cudaMemcpyHostToDevice));
  for (int launch = 0; launch < 5; launch++) kernel<<<grid, threads>>>(in, out);
  check(cudaGetLastError());
  check(cudaMemcpy(host, out, outputs * sizeof(float), cudaMemcpyDeviceToHost));
  double sum = 0;
  for (int i = 0; i < outputs; i++) sum += host[i] * (1.0 + i % 7);
  printf("checksum=%.6e\n", sum);
  return 0;
}
