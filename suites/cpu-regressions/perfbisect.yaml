# Seven real gcc and clang regressions, as small programs.
name: cpu-regressions
workloads:
  - name: argmax-cmov
    sources: [clang-argmax-cmov.c]
    matrix: {toolchains: [clang@19, clang@22], flags: {O2: -O2}}
  - name: arx-slp
    sources: [clang-arx-slp.c]
    matrix: {toolchains: [clang@14, clang@15], flags: {O2: -O2}}
  - name: fma-chain
    sources: [clang-fma-chain.c]
    matrix: {toolchains: [clang@13, clang@14], flags: {O3-v3: -O3 -march=x86-64-v3}}
  - name: pick-branches
    sources: [clang-pick-branches.c]
    matrix: {toolchains: [clang@13, clang@14], flags: {O3-v3: -O3 -march=x86-64-v3}}
  - name: short-max
    sources: [clang-short-max.c]
    matrix: {toolchains: [clang@13, clang@14], flags: {O2: -O2}}
  - name: adjacent-swap
    sources: [gcc-adjacent-swap.c]
    matrix: {toolchains: [gcc@11, gcc@12], flags: {O2: -O2}}
  - name: argmin-cmov
    sources: [gcc-argmin-cmov.c]
    matrix: {toolchains: [gcc@11, gcc@12], flags: {O3: -O3}}
