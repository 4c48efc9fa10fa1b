name: quick
summary: Health, memory, links, every SM and burst GEMM, in about 4 seconds
steps:
  - {bench: health}
  - {bench: hbm}
  - {bench: host-link}
  - {bench: launch}
  - {bench: pipes}
  - {bench: gemm, options: {mode: burst}, optional: true}
  # Last, since the next allocation waits while the driver clears all that it frees: 0.4 s on an H200.
  - {bench: memtest, options: {passes: 1, patterns: address}}
