name: full
summary: The acceptance test, with a 10-minute burn, a search for silent corruption, all memory patterns, training, DCGM, the host and its disk
steps:
  - {bench: health}
  - {bench: hbm}
  - {bench: host-link}
  - {bench: launch}
  - {bench: pipes}
  - {bench: memtest, options: {patterns: all}}
  - {bench: gemm, options: {mode: burst}}
  - {bench: peer-link}
  - {bench: collective, options: {collectives: [all_reduce, all_gather, reduce_scatter, alltoall, broadcast]}}
  - {bench: overlap}
  - {bench: dist-inference}
  - {bench: rdma}
  - {bench: burn, options: {seconds: 10m}}
  - {bench: sdc, options: {seconds: 2m}}
  - {bench: gemm, options: {mode: sustained}}
  - {bench: train, options: {steps: 100, lockstep: true}}
  - {bench: dcgm}
  - {bench: cpu-memory}
  # Every cell of as much memory as the time allows, and then every pattern on less of it.
  - {bench: memtest, on: host, options: {share: 50%, time-limit: 30s, patterns: address}}
  - {bench: memtest, on: host, options: {share: 50%, time-limit: 30s}}
  - {bench: pipes, on: host}
  - {bench: gemm, on: host, options: {mode: burst}}
  - {bench: disk}
  # Last, so that its counters include the errors of this run.
  - {bench: host-health}
