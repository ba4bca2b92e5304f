// The device functions. With -rdc=true this file is compiled by itself; otherwise bottle.cu includes it.
#if defined(__CUDACC_RDC__) || defined(WHOLE_PROGRAM)
#include "particle.cuh"

static __device__ float3 cross(const float3 &a, const float3 &b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

static __device__ float3 moved(const float3 &from, const float3 &along, float by) {
  return {from.x + along.x * by, from.y + along.y * by, from.z + along.z * by};
}

static __device__ float centred(uint32_t &state) {
  state = state * 1664525u + 1013904223u;
  return int32_t(state) * 0x1p-31f;
}

__device__ float3 field(const float3 &at) {
  float sine, cosine;
  sincosf(at.z, &sine, &cosine);
  return {-.25f * at.x * sine, -.25f * at.y * sine, 1.5f - .5f * cosine};
}

// Boris's rotation, then the drift.
__device__ void push(Particle &p, const float3 &b, float dt) {
  float3 t = moved({}, b, dt / 2);
  float3 half = moved(p.velocity, cross(p.velocity, t), 1);
  p.velocity = moved(p.velocity, cross(half, t), 2 / (1 + t.x * t.x + t.y * t.y + t.z * t.z));
  p.at = moved(p.at, p.velocity, dt);
}

__device__ void collide(Particle &p, float strength) {
  float3 kick = {centred(p.random), centred(p.random), centred(p.random)};
  p.velocity = moved(p.velocity, kick, strength);
}
#endif
