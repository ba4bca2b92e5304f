# A branch that is never taken makes a Monte Carlo kernel several times slower.
name: cliff
workloads:
  - name: transport
    sources: [transport.cu]
    # The result is a statistical estimate: different rounding or a different seed changes it slightly.
    verify: {pattern: 'absorbed=(\S+) escaped=(\S+)', tolerance: 5.0e-3}
matrix:
  flags:
    plain: -O3
    checked: -O3 -DCHECK_MEDIA
