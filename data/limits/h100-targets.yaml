# Thresholds that one operator's acceptance test sets for a node of eight H100s, on top of
# h100-8gpu. They are a buyer's targets, not measured limits: a healthy H100 misses TF32, and has no
# margin in FP32. docs/limits.md has the figures.
#
# The operator states no method. The rates are held against bursts, which give the most.
extends: h100-8gpu
require: [hbm, host-link, gemm, burn]
limits:
  - &gemm {metric: gemm/bf16.burst, min: 745, models: [h100-sxm], speed: true, basis: site, source: "an operator's target"}
  - {<<: *gemm, metric: gemm/fp16.burst, min: 734}
  - {<<: *gemm, metric: gemm/fp8.burst, min: 1400}
  - <<: *gemm
    metric: gemm/fp32.burst
    min: 54
    cause: the target lies within the range of healthy cards, and above it in some layouts
    action: &compare compare with the healthy figure before you blame the card
  - <<: *gemm
    metric: gemm/tf32.burst
    min: 444
    cause: the target lies above every healthy H100 on record
    action: *compare

  - &bandwidth
    metric: rdma/write_bw
    min: 47
    method: {bytes: [64K, 128K, 256K, 512K, 1M, 2M, 4M, 8M]}
    speed: true
    basis: site
    source: an operator's target
  - {<<: *bandwidth, metric: rdma/read_bw}
  - &latency {metric: rdma/write_lat, max: 2, method: {bytes: [1, 2, 4, 8]}, speed: true, basis: site, source: "an operator's target"}
  - {<<: *latency, metric: rdma/read_lat, max: 3.5}
