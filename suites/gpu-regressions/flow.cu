// Divergence, reconvergence, switch tables, inlining and atomics.
#include "bench.cuh"

constexpr int N = 1 << 20, M = N - 1;  // every input index is masked with M
DEV float uniform(u32 &s) { s ^= s << 13; s ^= s >> 17; s ^= s << 5; return ((s >> 9) + .5f) * (1.f / 8388608.f); }

// Random walkers in a 32^3 voxel grid with scattering, reflection, roulette and relaunch.
struct Walker { float x, y, z, u, v, w, weight, path; };
DEV bool relaunch(Walker &p, u32 &s, int &left) {
  if (--left < 0) return false;
  for (int tries = 0; tries < 8; tries++) {
    float a = 2 * uniform(s) - 1, b = 2 * uniform(s) - 1;
    if (a * a + b * b > 1 && tries < 7) continue;
    p = Walker{16 + 4 * a, 16 + 4 * b, .5f, 0, 0, 1, 1, 0}; break;
  }
  return true;
}
KERNEL voxel_walk(const u32 *seed, const u8 *grid, float *out, int walkers, int steps) {
  int t = TID; u32 s = seed[t & M]; Walker p; float dose = 0;
  if (!relaunch(p, s, walkers)) return;
  for (int n = 0; n < steps; n++) {
    if (p.path <= 0) {
      p.path = -logf(uniform(s));
      float k = .36f / (.2f + 1.6f * uniform(s)), c = fminf(1.f, (1.64f - k * k) / 1.6f), q = sqrtf(fmaxf(0.f, 1 - c * c)), sn, cs;
      sincosf(6.2831853f * uniform(s), &sn, &cs);
      if (fabsf(p.w) > .999f) { p.u = q * cs; p.v = q * sn; p.w = copysignf(1.f, p.w) * c; }
      else { float m = sqrtf(1 - p.w * p.w), r = q / m, u = p.u, v = p.v;
        p.u = r * (u * p.w * cs - v * sn) + u * c; p.v = r * (v * p.w * cs + u * sn) + v * c; p.w = p.w * c - q * cs * m; }
    }
    int kind = grid[(int(p.x) & 31) | (int(p.y) & 31) << 5 | (int(p.z) & 31) << 10] & 3;
    float mu = .6f + .4f * kind, len = fminf(.7f, p.path / mu), keep = expf(-.03f * (kind + 1) * len);
    p.x += p.u * len; p.y += p.v * len; p.z += p.w * len; p.path -= len * mu + 1e-6f;
    dose += p.weight * (1 - keep); p.weight *= keep;
    if (p.z < 0) {
      if (uniform(s) > fabsf(p.w)) { p.z = -p.z; p.w = -p.w; continue; }
      if (!relaunch(p, s, walkers)) break;
      continue;
    }
    if (p.x < 0 || p.y < 0 || p.x >= 32 || p.y >= 32 || p.z >= 32) { if (!relaunch(p, s, walkers)) break; continue; }
    if (p.weight < .2f) { if (uniform(s) < .25f) p.weight *= 4; else if (!relaunch(p, s, walkers)) break; }
  }
  out[t] = dose;
}

// Rejection sampling with early continues, followed by costly work that wants a converged warp.
KERNEL reject_sample(const u32 *seed, float *out, int want, int limit) {
  int t = TID; u32 s = seed[t & M]; float sum = 0;
  for (int n = 0; n < limit; n++) {
    float a = 2 * uniform(s) - 1, b = 2 * uniform(s) - 1, r = a * a + b * b;
    if (r >= 1 || r < 1e-6f) continue;
    float g = a * sqrtf(-2 * logf(r) / r), v = 1 + .3f * g;
    if (v <= 0) continue;
    v = v * v * v; float u = uniform(s);
    if (u > 1 - .04f * g * g * g * g && logf(u) > .5f * g * g + 1.2f * (1 - v + logf(v))) continue;
    sum += powf(v, .7f) + erff(g);
    if (--want == 0) break;
  }
  out[t] = sum;
}

// Byte-code interpreter: a dense 16-way switch, with the opcode either warp-uniform or per thread.
DEV u32 interpret(const u8 *code, int pc, u32 a, int len) {
  u32 b = a * 3 + 1, c = ~a;
  for (int n = 0; n < len; n++) {
    u32 op = code[(pc + n) & M];
    switch (op & 15) {
      case 0: a += b; break;                     case 1: b ^= a >> 3; break;
      case 2: c = c * 5 + a; break;              case 3: a = __brev(a) + c; break;
      case 4: b += __popc(c) + op; break;        case 5: c ^= b << 7; break;
      case 6: a = min(a, b) + c; break;          case 7: b = __umulhi(a, c) + b; break;
      case 8: c += __clz(b | 1); break;          case 9: { u32 x = a; a = c; c = x; } break;
      case 10: a ^= b & c; break;                case 11: b -= c | op; break;
      case 12: c += a / 7; break;                case 13: if (a & 1) b = ~b; else c++; break;
      case 14: a = a << 11 | a >> 21; break;     default: b = b * 0x2545f491u + c; break;
    }
  }
  return a ^ b ^ c;
}
KERNEL switch_uniform(const u32 *in, const u8 *code, u32 *out, int len) { int t = TID; out[t] = interpret(code, blockIdx.x, in[t & M], len); }
KERNEL switch_divergent(const u32 *in, const u8 *code, u32 *out, int len) { int t = TID; out[t] = interpret(code, t, in[t & M], len); }

// A big helper with six call sites, left to the inliner's judgement.
struct State { double v[6]; };
static __device__ State slope(const State &y, double h) {
  State k;
  for (int i = 0; i < 6; i++) {
    double a = y.v[i], b = y.v[(i + 1) % 6], c = y.v[(i + 4) % 6];
    k.v[i] = h * (exp(-a * b) / (1 + c * c) - a * sqrt(1 + b * b) + .1 * sin(c));
  }
  return k;
}
DEV State axpy(State y, const State &k, double f) { for (int i = 0; i < 6; i++) y.v[i] += f * k.v[i]; return y; }
KERNEL inline_ode(const double *in, double *out, int steps) {
  int t = TID; State y; for (int i = 0; i < 6; i++) y.v[i] = in[(t + i * 999) & M];
  for (int n = 0; n < steps; n++) {
    State a = slope(y, .05), b = slope(axpy(y, a, .2), .05), c = slope(axpy(y, b, .4), .05);
    State d = slope(axpy(axpy(y, a, .1), c, .5), .05), e = slope(axpy(axpy(y, b, .3), d, .5), .05), f = slope(axpy(y, e, 1), .05);
    y = axpy(axpy(axpy(axpy(y, a, .2), c, .3), d, .3), f, .2);
  }
  double s = 0; for (int i = 0; i < 6; i++) s += y.v[i];
  out[t] = s;
}

// Shared and global atomics, one on a warp-uniform address (a candidate for warp aggregation).
KERNEL atomic_mix(const u32 *in, u32 *out, int reps) {  // out has 1024 entries
  __shared__ u32 bins[256]; __shared__ u64 total;
  bins[threadIdx.x] = 0; if (threadIdx.x == 0) total = 0;
  __syncthreads();
  int t = TID;
  for (int r = 0; r < reps; r++) {
    u32 v = in[(t + r * 4099) & M];
    atomicAdd(&bins[v & 255], 1u);
    if (v & 256) atomicAdd(&out[256 + (blockIdx.x & 255)], v >> 24);
    if ((v & 0x3e00) == 0) atomicAdd(&total, u64(v));
    atomicMax(&out[512 + (blockIdx.x & 255)], v);
  }
  __syncthreads();
  atomicAdd(&out[threadIdx.x], bins[threadIdx.x]);
  if (threadIdx.x == 0) atomicXor(&out[768], u32(total >> 8));
}

// Scans within groups of 8 lanes, using a partial mask that all 8 lanes reach.
KERNEL subwarp_scan(const u32 *in, u32 *out, int reps) {
  int t = TID; u32 x = in[t & M], mask = 0xffu << (threadIdx.x & 24);
  for (int r = 0; r < reps; r++) {
    for (int o = 1; o < 8; o *= 2) { u32 y = __shfl_up_sync(mask, x, o, 8); if ((threadIdx.x & 7) >= o) x += y; }
    x ^= __shfl_sync(mask, x, 7, 8) >> 3;  // not __reduce_max_sync: clang 19 swaps its mask and value
  }
  out[t] = x;
}

int main(int argc, char **argv) {
  if (argc > 1) g_only = argv[1];
  float *of = dev_alloc<float>(N);
  double *d = dev_random<double>(N), *od = dev_alloc<double>(N);
  u32 *u = dev_random<u32>(N), *ou = dev_alloc<u32>(N); u8 *b = dev_random<u8>(N);
  const int G = N / 256;
  bench("voxel_walk", of, N / 4, [&] { voxel_walk<<<G / 4, 256>>>(u, b, of, 6, 200); });
  bench("reject_sample", of, N, [&] { reject_sample<<<G, 256>>>(u, of, 24, 96); });
  bench("switch_uniform", ou, N, [&] { switch_uniform<<<G, 256>>>(u, b, ou, 256); });
  bench("switch_divergent", ou, N, [&] { switch_divergent<<<G, 256>>>(u, b, ou, 64); });
  bench("inline_ode", od, N, [&] { inline_ode<<<G, 256>>>(d, od, 2); });
  bench("atomic_mix", ou, 1024, [&] { atomic_mix<<<G, 256>>>(u, ou, 8); });
  bench("subwarp_scan", ou, N, [&] { subwarp_scan<<<G, 256>>>(u, ou, 256); });
  return 0;
}
