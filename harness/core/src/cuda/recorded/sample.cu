// The source of the .fatbin files here, made by `nvcc -arch=sm_90 -fatbin -Xfatbin -compress-all sample.cu` and:
//   nvcc-12.1, nvcc-13.0   -DFACTOR=3, with that release; nvcc-13.0.ptxas is what -Xptxas -v printed
//   rdc-3, rdc-5           -DFACTOR=3 or 5 and -rdc=true, with 13.0
//   plain, wider           -DFACTOR=3 -DNO_TABLE, with 13.0; wider also with -DCOUNT=long
#ifdef NO_TABLE
#define table "1234"
#else
__constant__ float table[4] = {1, 2, 3, 4};
#endif
#ifndef COUNT
#define COUNT int
#endif
__device__ __noinline__ float helper(float x) { return x * FACTOR + table[int(x) & 3]; }
extern "C" __global__ void calls(float *p) { p[threadIdx.x] = helper(p[threadIdx.x]); }
static __global__ void tile(float *p) { __shared__ float s[256]; s[threadIdx.x] = *p; __syncthreads(); p[threadIdx.x] = s[255 - threadIdx.x]; }
extern "C" __global__ void __launch_bounds__(1024, 2) spills(float *p, COUNT n) {
  float a[40];
#pragma unroll
  for (int i = 0; i < 40; i++) a[i] = p[i + threadIdx.x];
#pragma unroll 1
  while (n--)
#pragma unroll
    for (int i = 0; i < 40; i++) a[i] = a[i] * a[(i + 7) % 40] + 1;
#pragma unroll
  for (int i = 0; i < 40; i++) p[i + threadIdx.x] = a[i];
}
int main() { tile<<<1, 256>>>(nullptr); }
