# An example that needs no download. The second set of flags is slower, so the dashboard has a regression to show.
name: example
workloads:
  - sources: [checksum.c]
matrix:
  toolchains: [gcc]
  flags:
    vectors: -O3
    scalar: -O3 -fno-tree-vectorize
