// The kernel of the cliff suite, in OpenCL. The host program defines SIDE and MEDIA.

typedef struct { float3 at, to; float weight; } Photon;

float uniform(uint *state) {
  *state ^= *state << 13, *state ^= *state >> 17, *state ^= *state << 5;
  return ((*state >> 9) + .5f) / 8388608.f;
}

bool inside(float3 at) {
  return fmin(at.x, fmin(at.y, at.z)) >= 0 && fmax(at.x, fmax(at.y, at.z)) < SIDE;
}

bool launch(Photon *p, uint *random, int *left) {
  p->at.x = SIDE / 2 - 4 + 8 * uniform(random), p->at.y = SIDE / 2 - 4 + 8 * uniform(random), p->at.z = 0;
  p->to = (float3)(0, 0, 1), p->weight = 1;
  return (*left)-- > 0;
}

bool fly(Photon *p, uint *random, global const uchar *media, float *depth) {
  float path = -log(uniform(random));
  do {
    int3 voxel = convert_int3(p->at);
    int medium = media[(voxel.z * SIDE + voxel.y) * SIDE + voxel.x];
#ifdef CHECK_MEDIA
    if (medium >= MEDIA) return false;  // never true for the block that the host makes
#endif
    float scattering = .3f + .1f * medium, length = fmin(1.f, native_divide(path, scattering));
    p->at += p->to * length;
    path -= length * scattering + 1e-6f;
    *depth += length * .005f * (medium + 1);
  } while (path > 0 && inside(p->at));
  return true;
}

void scatter(Photon *p, uint *random, float g, float alpha) {
  float back = pow(1 + g, -2 * alpha), ahead = pow(1 - g, -2 * alpha);
  float c = (1 + g * g - pow(mix(back, ahead, uniform(random)), -1 / alpha)) / (2 * g);
  float s = sqrt(fmax(0.f, 1 - c * c)), turn = 2 * uniform(random);
  float3 d = p->to;
  float side = copysign(1.f, d.z), a = -1 / (side + d.z), b = d.x * d.y * a;
  float3 u = (float3)(1 + side * d.x * d.x * a, side * b, -side * d.x), v = (float3)(b, side + d.y * d.y * a, -d.y);
  p->to = normalize(s * cospi(turn) * u + s * sinpi(turn) * v + c * d);
}

// Each work-item writes the weight that its photons left in the tissue, and the weight that escaped.
kernel void transport(global const uchar *media, global float2 *totals, int photons) {
  uint random = (get_global_id(0) + 1 + get_global_size(0)) * 2654435761u;
  float2 sum = 0;
  Photon p;
  launch(&p, &random, &photons);
  for (;;) {
    float depth = 0;
    if (!fly(&p, &random, media, &depth)) {
      if (!launch(&p, &random, &photons)) break;
      continue;
    }
    float kept = exp(-depth);
    sum.x += p.weight * (1 - kept);
    p.weight *= kept;
    if (!inside(p.at)) {
      sum.y += p.weight;
      if (!launch(&p, &random, &photons)) break;
      continue;
    }
    scatter(&p, &random, .9f - .003f * p.at.z, .6f + .004f * p.at.z);
    if (p.weight < .1f) {
      if (uniform(&random) < .25f) p.weight *= 4;
      else if (!launch(&p, &random, &photons)) break;
    }
  }
  totals[get_global_id(0)] = sum;
}
