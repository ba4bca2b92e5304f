// The ways in which a program can launch kernels and end. The first argument selects one.
#include <cuda_runtime.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

extern "C" __global__ void work(float *data, int rounds) {
  float x = data[threadIdx.x];
  for (int i = 0; i < rounds; i++) x = x * 0.999f + 0.5f;
  if (x == -1) data[threadIdx.x] = x;
}
extern "C" __global__ void stray(float *nowhere) { nowhere[threadIdx.x] = 1; }

int main(int argc, char **argv) {
  std::string mode = argv[1];
  int count = argc > 2 ? atoi(argv[2]) : 10;
  if (mode == "children" && fork()) wait(nullptr);  // each of the two then launches
  float *data;
  if (cudaMalloc(&data, 1024) || cudaMemset(data, 0, 1024)) return 2;
  auto launch = [&](cudaStream_t stream = nullptr) { work<<<1, 32, 0, stream>>>(data, 1000); };

  if (mode == "streams") {
    for (int i = 0; i < count; i++) {
      cudaStream_t stream;
      cudaStreamCreate(&stream);
      launch(stream);
    }
  } else if (mode == "graph") {
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    launch(stream), launch(stream);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&ready, graph, 0);
    for (int i = 0; i < count / 2; i++) cudaGraphLaunch(ready, stream);
  } else if (mode == "many") {
    for (int i = 0; i < count; i++) work<<<1 + i % 1000, 32>>>(data, 1);
  } else if (mode == "events") {  // `count` is the length of the kernel
    cudaEvent_t start, stop;
    cudaEventCreate(&start), cudaEventCreate(&stop);
    work<<<528, 256>>>(data, count);
    cudaEventRecord(start);
    for (int i = 0; i < 499; i++) work<<<528, 256>>>(data, count);
    cudaEventRecord(stop), cudaEventSynchronize(stop);
    float milliseconds;
    cudaEventElapsedTime(&milliseconds, start, stop);
    printf("event_us=%.3f\n", milliseconds * 1000 / 499);
  } else {
    for (int i = 0; i < count; i++) launch();
  }

  if (mode.find("fault") == 0) stray<<<1, 32>>>(nullptr);
  if (mode == "unsynchronised" || mode == "fault-unsynchronised") return 0;
  cudaDeviceSynchronize();
  if (mode == "reset" || mode == "fault-reset") cudaDeviceReset();
  if (mode == "fork") fork() ? (void)wait(nullptr) : _exit(0);
  if (mode == "_exit") _exit(0);
  if (mode == "killed") raise(SIGKILL);
  if (mode == "many") {
    rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("peak_kib=%ld\n", usage.ru_maxrss);
  }
}
