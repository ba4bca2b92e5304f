// Each thread evaluates a sum of complex functions, with Thrust's complex numbers and random engine.
#include <thrust/complex.h>
#include <thrust/random/linear_congruential_engine.h>
#include <thrust/random/uniform_real_distribution.h>

#include "driver.cuh"

using Complex = thrust::complex<float>;
constexpr int POINTS = 1 << 18;

__global__ void waves(const float *in, float *out) {
  int point = blockIdx.x * blockDim.x + threadIdx.x;
  thrust::minstd_rand engine(point + 1);
  thrust::uniform_real_distribution<float> jitter(0.0f, 0.25f);
  Complex z(in[2 * point], in[2 * point + 1]), sum(0, 0);
  for (int term = 0; term < 24; term++) {
    Complex u = z + jitter(engine), v = z * (1.0f + jitter(engine));
    sum += thrust::exp(-u) * thrust::sqrt(v) + thrust::exp(-v) * thrust::sqrt(u);
    sum += thrust::tanh(u) / thrust::cosh(v) + thrust::tanh(v) / thrust::cosh(u);
  }
  out[point] = thrust::abs(sum);
}

int main() { return drive(waves, POINTS / 256, 256, 2 * POINTS, POINTS); }
