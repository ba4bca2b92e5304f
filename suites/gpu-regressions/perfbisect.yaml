# Kernels that became slower in a release of nvcc or clang.
name: gpu-regressions
workloads:
  - name: libs
    sources: [libs.cu]
  - name: flow
    sources: [flow.cu]
matrix:
  toolchains: [nvcc@12.1, nvcc@12.4, nvcc@12.6, nvcc@12.9, nvcc@13.0, clang@19, clang@22]
  flags:
    plain: -O3 -std=c++17
