// A charged particle in a magnetic bottle, with random collisions.
#pragma once
#include <cstdint>

struct Particle {
  float3 at, velocity;
  uint32_t random;
};

__device__ float3 field(const float3 &at);
__device__ void push(Particle &p, const float3 &b, float dt);
__device__ void collide(Particle &p, float strength);
