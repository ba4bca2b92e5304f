// A kernel launches a graph from the device. $LEVEL is the length of the graph's kernel. Build with -rdc=true.
#include <cuda_runtime.h>
#include <cstdio>
#include <cstdlib>

extern "C" __global__ void child(float *values, int iteration_count) {
  float value = threadIdx.x;
  for (int iteration = 0; iteration < iteration_count; iteration++) value = value * 0.999f + 0.5f;
  values[threadIdx.x] = value;
}

extern "C" __global__ void parent(cudaGraphExec_t graph) { cudaGraphLaunch(graph, cudaStreamGraphFireAndForget); }

template <class Launch> cudaGraphExec_t capture_graph(cudaStream_t stream, Launch launch) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), launch(), cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph, cudaGraphInstantiateFlagDeviceLaunch);
  cudaGraphUpload(executable, stream);
  return executable;
}

int main() {
  float *values;
  cudaStream_t stream;
  cudaMalloc(&values, 1024), cudaStreamCreate(&stream);
  auto inner = capture_graph(stream, [&] { child<<<1, 32, 0, stream>>>(values, atoi(getenv("LEVEL"))); });
  auto outer = capture_graph(stream, [&] { parent<<<1, 1, 0, stream>>>(inner); });
  for (int index = 0; index < 4; index++) cudaGraphLaunch(outer, stream);
  printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
