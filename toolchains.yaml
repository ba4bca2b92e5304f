# Named toolchains for the suites in this repository, and examples to copy. See docs/toolchains.md.
toolchains:
  # The machine's own compiler, with default flags.
  native: {cc: cc, flags: -march=native}
  # nvcc with a non-default host compiler.
  nvcc-on-gcc-14: {nvcc: nvcc@13.0, cxx: gcc@14}
