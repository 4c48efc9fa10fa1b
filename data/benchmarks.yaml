# What the judge, fleet analysis and the reports know of each benchmark. Every benchmark has an
# entry. One that has none, as in another tool's log, gets the defaults. Only the built-in file
# counts, since it bears on verdicts.
#
# title       Heads its section of a report. The default is its name.
# subject     What it tests: gpu (the default), link, pcie, host or disk. Limits that require it
#             want it on every GPU, except for host and disk. A slow pcie or disk figure is
#             explained by causes of its own.
# figures     speed (the default); state, for counters and settings, which nodes may differ in; or
#             diagnosis, for another tool's counts of errors, which are shown as states are.
# brief       The metrics that a brief report shows though they pass. The default is all; !(*) is none.
# glance      The metrics that head a web page. The default is none.
# optional    The metrics that a healthy node may lack while its peers have them.
# certificate Its section of a certificate. Sections come in the order in which they are first named.
# headline    The metrics that it shows there. The default is none.
# method      The params that the section's heading gives.
#             These are extended shell patterns, but for `certificate`.
# length      A param and option, in seconds or a count. A run that has less of it than the suite
#             `full` asks for is called shortened.
# version     A param that holds a program's version, and so does not tell methods apart.
# needs_limit A GPU on which no limit covers it is reported as not judged.
# explains    Its readings are looked up to explain other figures, and to work out their peaks.
# own_stack   It runs the site's own software, which is the first suspect when it fails.
# curves      Its section shows power, clocks and temperature while it ran.
health:
  title: Health
  figures: state
  brief: "@(temperature|ecc.uncorrected|pcie.width|pcie.generation|nvlink.up|xgmi.up)"
  explains: true
  certificate: Health check
  headline: "@(temperature|power|ecc.corrected|ecc.uncorrected|pcie.width|pcie.generation|nvlink.up|xgmi.up|throttle.hw_slowdown)"
telemetry:
  title: Telemetry during the run
  figures: state
  brief: "!(*)"
  certificate: Health check
dcgm:
  title: DCGM diagnostic
  figures: diagnosis
  brief: "!(*)"
  version: dcgm
  certificate: Health check
  method: level

hbm:
  title: GPU memory bandwidth
  glance: read
  needs_limit: true
  certificate: Memory and link bandwidth
  headline: "@(read|copy)"
memtest:
  title: Memory test
  brief: coverage
  certificate: Memory and link bandwidth
  headline: coverage
launch:
  title: Launch latency
  brief: kernel
  certificate: Compute throughput
pipes:
  title: Execution units, SM by SM
  brief: bf16.per_clock
  certificate: Compute throughput
gemm:
  title: Compute throughput
  glance: "@(bf16.*|fp8.burst)"
  needs_limit: true
  certificate: Compute throughput
  headline: "@(@(fp32|tf32|fp16|bf16|fp8|fp4).burst|@(bf16|fp8).sustained)"
burn:
  title: Stress test
  optional: ramp # Only a GPU that reaches its power limit has one.
  curves: true
  brief: "!(memory|verified|checking)"
  certificate: Stress test
  headline: "@(fp??|tf32|bf16|int8|power|temperature|thermal_slowdown)"
  method: seconds
  length: seconds
sdc:
  title: Silent corruption
  brief: "@(verified|power|temperature)"
  optional: "@(unfinished|cross_checked|verified.vendor.*)"
  certificate: Stress test
  headline: "@(verified|temperature)"
  method: seconds
  length: seconds
  curves: true

host-link:
  title: Host link bandwidth
  subject: pcie
  brief: "@(h2d|d2h)"
  glance: h2d
  certificate: Memory and link bandwidth
  headline: "@(h2d|d2h)"
peer-link:
  title: GPU to GPU links
  subject: link
  brief: one_way
  glance: one_way
  certificate: Memory and link bandwidth
  headline: one_way
rack-link:
  title: NVLink between nodes
  subject: link
  brief: write
  glance: write
  certificate: Memory and link bandwidth
  headline: write
transfer:
  title: Transfers
  subject: link
collective:
  title: Collectives
  subject: link
  brief: busbw
  glance: busbw
  optional: "@(adapters|collapse)"
  certificate: Collectives
  headline: busbw
  method: ranks
overlap:
  subject: link
  optional: adapters
  certificate: Collectives
rdma:
  title: RDMA
  subject: link
  glance: write_bw
  brief: "@(write|read)_@(bw|lat|bw.gpu-gpu)"
  certificate: RDMA and network
  headline: "@(write|read)_@(bw|lat)"
  method: path
tcp:
  title: TCP between nodes
  subject: link
  brief: "@(bandwidth|latency)"
  glance: bandwidth
  certificate: RDMA and network
  headline: bandwidth

cpu-memory:
  title: Host memory bandwidth
  subject: host
  brief: "!(mix.*)"
  glance: triad
  certificate: Host
  headline: triad
host-health:
  title: Host health
  subject: host
  figures: state
  brief: "@(memory.total|edac.uncorrected|pcie.aer.fatal)"
  certificate: Host
disk:
  title: Disk
  subject: disk
  brief: "@(seq_@(read|write).bandwidth|rand_@(read|write).iops|rand_read.latency.p99)"
  glance: seq_read.bandwidth
  certificate: Host
  headline: seq_read.bandwidth

train:
  title: Training
  brief: "@(tokens_per_s|mfu|jitter|loss|loss.fall|same_weights|same_steps)"
  glance: tokens_per_s
  optional: adapters
  certificate: Training
  headline: "@(tokens_per_s|step.p50|jitter|memory|loss|loss.fall)"
  method: "@(parameters|steps|mode|lockstep)"
  length: steps
dist-inference:
  subject: gpu
  optional: adapters
model:
  own_stack: true
megatron:
  own_stack: true
operators:
  own_stack: true
