// Monte Carlo transport of photons through a block of tissue, made of 64 x 64 x 64 voxels of four media.
#include <cuda_runtime.h>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#ifndef SEED
#define SEED 1
#endif

constexpr int SIDE = 64, MEDIA = 4, THREADS = 1 << 17, PHOTONS_PER_THREAD = 16;

struct Photon { float3 at, to; float weight; };
struct Totals { float absorbed, escaped; };

__device__ __forceinline__ float uniform(uint32_t &state) {
  state ^= state << 13, state ^= state >> 17, state ^= state << 5;
  return ((state >> 9) + .5f) / 8388608.f;
}

__device__ __forceinline__ bool inside(float3 at) {
  return fminf(at.x, fminf(at.y, at.z)) >= 0 && fmaxf(at.x, fmaxf(at.y, at.z)) < SIDE;
}

// Starts the thread's next photon somewhere in a square beam. False when there is none left.
__device__ __forceinline__ bool launch(Photon &p, uint32_t &random, int &left) {
  p = {{SIDE / 2 - 4 + 8 * uniform(random), SIDE / 2 - 4 + 8 * uniform(random), 0}, {0, 0, 1}, 1};
  return left-- > 0;
}

// Moves the photon from voxel to voxel, up to its next collision or the block's edge. Each thread needs another
// number of steps. False if the photon has to be given up.
__device__ __forceinline__ bool fly(Photon &p, uint32_t &random, const uint8_t *media, float &depth) {
  float path = -logf(uniform(random));
  do {
    int medium = media[(int(p.at.z) * SIDE + int(p.at.y)) * SIDE + int(p.at.x)];
#ifdef CHECK_MEDIA
    if (medium >= MEDIA) return false;  // never true for the block that main() makes
#endif
    float scattering = .3f + .1f * medium, step = fminf(1, __fdividef(path, scattering));
    p.at = {p.at.x + p.to.x * step, p.at.y + p.to.y * step, p.at.z + p.to.z * step};
    path -= step * scattering + 1e-6f;
    depth += step * .005f * (medium + 1);
  } while (path > 0 && inside(p.at));
  return true;
}

// Turns the photon by an angle from the Reynolds-McCormick phase function.
__device__ __forceinline__ void scatter(Photon &p, uint32_t &random, float g, float alpha) {
  float back = powf(1 + g, -2 * alpha), ahead = powf(1 - g, -2 * alpha);
  float c = (1 + g * g - powf(back + uniform(random) * (ahead - back), -1 / alpha)) / (2 * g);
  float s = sqrtf(fmaxf(0, 1 - c * c)), sine, cosine;
  sincospif(2 * uniform(random), &sine, &cosine);
  float3 d = p.to;
  float sign = copysignf(1, d.z), a = -1 / (sign + d.z), b = d.x * d.y * a, u = s * cosine, v = s * sine;
  d = {u * (1 + sign * d.x * d.x * a) + v * b + c * d.x, u * sign * b + v * (sign + d.y * d.y * a) + c * d.y,
       c * d.z - u * sign * d.x - v * d.y};
  float scale = rnorm3df(d.x, d.y, d.z);
  p.to = {d.x * scale, d.y * scale, d.z * scale};
}

__global__ void transport(const uint8_t *media, Totals *totals, int photons) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x;
  uint32_t random = (thread + 1 + SEED * THREADS) * 2654435761u;
  Totals sum = {};
  Photon p;
  launch(p, random, photons);
  for (;;) {
    float depth = 0;
    if (!fly(p, random, media, depth)) {
      if (!launch(p, random, photons)) break;
      continue;
    }
    float kept = expf(-depth);
    sum.absorbed += p.weight * (1 - kept);
    p.weight *= kept;
    if (!inside(p.at)) {
      sum.escaped += p.weight;
      if (!launch(p, random, photons)) break;
      continue;
    }
    // The tissue scatters less sharply with depth.
    scatter(p, random, .9f - .003f * p.at.z, .6f + .004f * p.at.z);
    if (p.weight < .1f) {  // Russian roulette, which few collisions reach
      if (uniform(random) < .25f) p.weight *= 4;
      else if (!launch(p, random, photons)) break;
    }
  }
  totals[thread] = sum;
}

static void check(cudaError_t status) {
  if (status != cudaSuccess) fprintf(stderr, "%s\n", cudaGetErrorString(status)), exit(1);
}

int main() {
  std::vector<uint8_t> media(SIDE * SIDE * SIDE);
  for (size_t i = 0; i < media.size(); i++) media[i] = (uint32_t(i * 2654435761u) >> 16) % MEDIA;
  std::vector<Totals> totals(THREADS);
  uint8_t *device_media;
  Totals *device_totals;
  check(cudaMalloc(&device_media, media.size()));
  check(cudaMalloc(&device_totals, THREADS * sizeof(Totals)));
  check(cudaMemcpy(device_media, media.data(), media.size(), cudaMemcpyHostToDevice));
  transport<<<THREADS / 128, 128>>>(device_media, device_totals, PHOTONS_PER_THREAD);
  check(cudaMemcpy(totals.data(), device_totals, THREADS * sizeof(Totals), cudaMemcpyDeviceToHost));
  double absorbed = 0, escaped = 0, photons = double(THREADS) * PHOTONS_PER_THREAD;
  for (Totals sum : totals) absorbed += sum.absorbed, escaped += sum.escaped;
  printf("absorbed=%.6f escaped=%.6f\n", absorbed / photons, escaped / photons);
}
