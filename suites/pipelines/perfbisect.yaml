# The effect of LTO and PGO on a bytecode interpreter in three files, built by its own makefile.
name: pipelines
workloads:
  - name: interpreter
    dir: .
    build: make
    run: ./interpreter 20000
    train: ./interpreter 2000
matrix:
  toolchains: [gcc@12, clang@20]
  pipelines: [plain, lto, thin-lto, pgo, lto+pgo]
  exclude:
    - {toolchain: gcc@12, pipeline: thin-lto}
