# gcc compared with clang on five small HPC programs, with OpenMP and MPI, at several input sizes and thread counts.
name: proxy-apps
threshold: 3%
workloads:
  - name: lookup
    sources: [lookup.c]
    verify: &checksum {pattern: 'checksum=(\S+)', tolerance: 1.0e-8}
    matrix:
      flags: {O3: -O3 -fopenmp}
      args: {small: 200, large: 4000}
      env: {1-thread: {OMP_NUM_THREADS: 1}, 2-threads: {OMP_NUM_THREADS: 2}}
  - name: resonance
    sources: [resonance.c]
    verify: *checksum
    env: {OMP_NUM_THREADS: 1}
    matrix:
      flags: {O3: -O3 -fopenmp, no-errno: -O3 -fopenmp -fno-math-errno}
  - name: dynamics
    sources: [dynamics.c]
    verify: *checksum
    matrix:
      args: {small: 6, large: 10}
  - name: elements
    sources: [elements.c]
    packages: [mpich]
    run: mpiexec -n 2 ./elements
    verify: *checksum
    matrix:
      flags: {O3: -O3 -lmpi}
      args: {small: 24, large: 40}
  - name: refine
    sources: [refine.c]
    verify: *checksum
    matrix:
      args: {small: 4, large: 7}
matrix:
  toolchains: [gcc@12, clang@19]
  flags: {O3: -O3}
