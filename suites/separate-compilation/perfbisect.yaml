# One program built as a whole, from separately compiled files, and with device LTO.
name: separate-compilation
workloads:
  - name: bottle
    sources: [bottle.cu, physics.cu]
    verify: {pattern: 'energy=(\S+) spread=(\S+)', tolerance: 1.0e-4}
matrix:
  flags:
    whole: -O3
    separate: -O3 -rdc=true
    device-lto: -O3 -rdc=true -dlto
