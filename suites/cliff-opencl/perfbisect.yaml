# The warp divergence cliff in OpenCL: the kernel is compiled at run time, with options from the matrix.
name: cliff-opencl
workloads:
  - name: transport
    build: cc host.c -o host -lOpenCL
    run: ./host
    verify: {pattern: 'absorbed=(\S+) escaped=(\S+)', tolerance: 5.0e-3}
matrix:
  toolchains: [gcc]
  flags:
    plain: -O2
  env:
    plain: {}
    checked: {PERFBISECT_OPENCL_OPTIONS: -DCHECK_MEDIA}
