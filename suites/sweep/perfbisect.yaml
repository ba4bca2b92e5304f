# How clang's inlining and unrolling thresholds and nvcc's register limit affect Thrust, CUB, Eigen and CUTLASS code.
name: sweep
workloads:
  - name: thrust
    sources: [thrust.cu]
    packages: [cccl]
    # These programs use one stream, and start sooner with one connection to the GPU.
    env: &one-stream {CUDA_DEVICE_MAX_CONNECTIONS: 1}
  - name: cub
    sources: [cub.cu]
    packages: [cccl]
    env: *one-stream
  - name: eigen
    sources: [eigen.cu]
    packages: [eigen 3.4.*]
    env: *one-stream
  - name: cutlass
    sources: [cutlass.cu]
    packages: [cutlass 3.8.*]
    env: *one-stream
matrix:
  toolchains: [clang@20, nvcc@12.4]
  flags:
    # The second threshold is for functions declared `inline`, as most functions in these libraries are.
    inlining: -O3 -std=c++17 -fgpu-inline-threshold={inline} -Xarch_device -mllvm=-inlinehint-threshold={inline}
    unrolling: -O3 -std=c++17 -Xarch_device -mllvm=-unroll-threshold={unroll}
    register-cap: -O3 -std=c++17 --expt-relaxed-constexpr -maxrregcount={registers}
  # The first value is the baseline: here, the compiler's default at -O3. NVPTX multiplies the inlining threshold by 11.
  inline: [250, 1, 25, 2500]
  unroll: [300, 1, 75, 4800]
  registers: [255, 32, 64, 128]
  exclude:
    - {toolchain: clang@20, flags: register-cap}
    - {toolchain: nvcc@12.4, flags: [inlining, unrolling]}
