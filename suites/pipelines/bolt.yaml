# The effect of BOLT on the interpreter. This suite needs llvm-bolt.
name: pipelines-bolt
workloads:
  - name: interpreter
    dir: .
    build: make
    run: ./interpreter 20000
    train: ./interpreter 2000
matrix:
  toolchains: [gcc@12, clang@20]
  pipelines: [plain, bolt, lto+pgo, lto+pgo+bolt]
