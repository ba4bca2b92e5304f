# The table lookups as an OpenMP target region. It needs an NVIDIA GPU, and Debian's gcc-12-offload-nvptx.
name: proxy-apps-offload
workloads:
  - name: lookup
    sources: [lookup.c]
    verify: {pattern: 'checksum=(\S+)'}
matrix:
  toolchains: [gcc-12]
  flags:
    offload: -O{level} -DOFFLOAD -fopenmp -foffload=nvptx-none -foffload-options=-misa=sm_80 -foffload-options=-latomic
  level: [3, 1]
