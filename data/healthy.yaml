# What healthy parts give, to show beside a result. It decides no verdict, but every shipped limit
# lies at least 5% under the low end, or 3% for memory bandwidth. `name` and `when` are as in
# floors.yaml, and the first line that covers a figure is shown. Only Assay's own figures were taken
# by its method.
healthy:
  hbm:
    - &h100_memory {name: read, when: {model: h100-sxm, bytes: ">=1G"}, range: [3182, 3238], source: &own "Assay, on single cards"}
    - {<<: *h100_memory, name: write, range: [3292, 3303]}
    - {<<: *h100_memory, name: copy, range: [3017, 3063]}
    - {<<: *h100_memory, name: triad, range: [3060, 3121]}
    - &h200_memory {name: read, when: {model: h200, bytes: ">=1G"}, range: [4619, 4694], source: *own}
    - {<<: *h200_memory, name: write, range: 4706}
    - {<<: *h200_memory, name: copy, range: 4287}
    - {<<: *h200_memory, name: triad, range: [4397, 4414]}
    - &a100_memory {name: read, when: {model: a100-sxm-80gb, bytes: ">=1G"}, range: 1776, source: &rrze RRZE-HPC/gpu-benches}
    - {<<: *a100_memory, name: write, range: 1894}
    - {<<: *a100_memory, name: copy, range: 1610, source: &azure Azure/AI-benchmarking-guide}
    - {<<: *a100_memory, name: triad, range: 1794}
    - &a100_40_memory {name: read, when: {model: a100-sxm-40gb, bytes: ">=1G"}, range: 1500, source: *rrze}
    - {<<: *a100_40_memory, name: write, range: 1539}
    - {<<: *a100_40_memory, name: triad, range: 1358}
    - &h100_pcie_memory {name: read, when: {model: h100-pcie, bytes: ">=1G"}, range: 1942, source: *rrze}
    - {<<: *h100_pcie_memory, name: write, range: 2016}
    - {<<: *h100_pcie_memory, name: triad, range: 1832}
    - &b200_memory {name: read, when: {model: b200, bytes: ">=1G"}, range: 6669, source: ProjectPhysX/OpenCL-Benchmark}
    - {<<: *b200_memory, name: write, range: 6503}
    - {name: copy, when: {model: gb200, bytes: ">=1G"}, range: 6547, source: &oracle oracle-quickstart/oci-gpu-quickstarts}
    - {name: copy, when: {model: l40s, bytes: ">=1G"}, range: 700, source: NVIDIA/DCGM}
    - &mi300x_memory {name: read, when: {model: mi300x, bytes: ">=1G"}, range: 4199, source: *rrze}
    - {<<: *mi300x_memory, name: write, range: 4801}
    - {<<: *mi300x_memory, name: triad, range: 3866}
    - &mi355x_memory {name: read, when: {model: mi355x, bytes: ">=1G"}, range: 4903, source: ProjectPhysX/OpenCL-Benchmark}
    - {<<: *mi355x_memory, name: write, range: 5439}
    - &mi210_memory {name: read, when: {model: mi210, bytes: ">=1G"}, range: 1370, source: *rrze}
    - {<<: *mi210_memory, name: write, range: 1511}
    - {<<: *mi210_memory, name: triad, range: 1225}

  gemm:
    - &hopper {name: fp64.burst, when: {model: [h100-sxm, h200], large: yes, data: normal}, range: [60.3, 65.3], source: *own}
    - {<<: *hopper, name: fp32.burst, when: {model: [h100-sxm, h200], large: yes, data: normal, layout: NT}, range: [54.0, 55.9]}
    - {<<: *hopper, name: fp32.burst, range: [52.2, 52.8]}
    - {<<: *hopper, name: tf32.burst, range: [426, 443]}
    - {<<: *hopper, name: fp16.burst, range: [791, 816]}
    - {<<: *hopper, name: bf16.burst, range: [824, 849]}
    - {<<: *hopper, name: fp8.burst, range: [1580, 1631]}
    - {<<: *hopper, name: int8.burst, range: [1660, 1727]}
    - {<<: *hopper, name: fp64.sustained, range: [53.0, 60.1]}
    - {<<: *hopper, name: fp32.sustained, range: [50.1, 50.8]}
    - {<<: *hopper, name: tf32.sustained, range: [366, 375]}
    - {<<: *hopper, name: fp16.sustained, range: [684, 691]}
    - {<<: *hopper, name: bf16.sustained, range: [690, 719]}
    - {<<: *hopper, name: fp8.sustained, range: [1326, 1380]}
    - {<<: *hopper, name: int8.sustained, range: [1374, 1446]}
    - &a100 {name: "bf16.*", when: {model: [a100-sxm-40gb, a100-sxm-80gb], large: yes}, range: [253, 263], source: &nvidia ai-dynamo/aiconfigurator}
    - {<<: *a100, name: "int8.*", range: 563}
    - {<<: *a100, name: "tf32.*", range: 130, source: &fryer huggingface/gpu-fryer}
    - &gh200 {name: "bf16.*", when: {model: gh200, large: yes}, range: 705, source: *fryer}
    - {<<: *gh200, name: "fp8.*", range: 1660}
    - {name: "bf16.*", when: {model: h100-pcie, large: yes}, range: 496, source: zzc0721/torch-performance-test-data}
    - {name: "bf16.*", when: {model: h100-nvl, large: yes}, range: 489, source: mag-/gpu_benchmark}
    - &b200 {name: "bf16.*", when: {model: b200, large: yes}, range: [1463, 1580], source: *nvidia}
    - {<<: *b200, name: "fp8.*", range: [2181, 2353], source: &quantising "ai-dynamo/aiconfigurator, with quantising"}
    - &gb200 {name: "bf16.*", when: {model: gb200, large: yes}, range: [1407, 1679], source: *nvidia}
    - {<<: *gb200, name: "fp8.*", range: [2254, 2615], source: *quantising}
    - &l40s {name: "bf16.*", when: {model: l40s, large: yes}, range: [189, 234], source: *nvidia}
    - {<<: *l40s, name: "fp8.*", range: [319, 360], source: *quantising}
    - &mi300x {name: "bf16.*", when: {model: mi300x, large: yes}, range: 668, source: &engineering stas00/ml-engineering}
    - {<<: *mi300x, name: "fp8.*", range: [1015, 1159], source: *azure}
    - {name: "bf16.*", when: {model: mi325x, large: yes}, range: 785, source: *engineering}
    - {name: "bf16.*", when: {model: mi355x, large: yes}, range: 1565, source: *engineering}
    - {name: "bf16.*", when: {model: mi210, large: yes}, range: 143, source: mag-/gpu_benchmark}

  host-link:
    - name: [h2d, d2h]
      when: {model: [h100-sxm, h200, mi300x]}
      range: [51, 56]
      source: Azure/AI-benchmarking-guide and stas00/ml-engineering
    - {name: [h2d, d2h], when: {model: gb200}, range: [193, 201], source: *oracle}
    - {name: [h2d, d2h], when: {model: mi355x}, range: [54.8, 55.2], source: ProjectPhysX/OpenCL-Benchmark}

  peer-link:
    - &a100_pair {name: one_way, when: {model: &a100s [a100-sxm-40gb, a100-sxm-80gb], path: nvswitch}, range: 274, source: *engineering}
    - {<<: *a100_pair, name: both_ways, range: 423, source: *azure}
    - &h100_pair {name: one_way, when: {model: h100-sxm, path: nvswitch}, range: [363, 394], source: *engineering}
    - {<<: *h100_pair, name: both_ways, range: 672, source: *azure}
    - &h200_pair {name: one_way, when: {model: h200, path: nvswitch}, range: 396, source: *engineering}
    - {<<: *h200_pair, name: both_ways, range: 784}
    - &gb200_pair {name: one_way, when: {model: gb200, path: nvswitch}, range: [768, 775], source: *oracle}
    - {<<: *gb200_pair, name: both_ways, range: [1526, 1542]}

  collective:
    - &reduce
      name: busbw
      when: &hopper_node {model: [h100-sxm, h200], collective: all_reduce, ranks: 8, nodes: 1, bytes: ">=512M"}
      range: [445, 480]
      source: ai-dynamo/aiconfigurator and Azure/AI-benchmarking-guide
    - &at_512 {name: busbw, when: {<<: *hopper_node, collective: &gathers [all_gather, reduce_scatter]}, range: [335, 337], source: "ai-dynamo/aiconfigurator, at 512 MiB"}
    - {<<: *at_512, when: {<<: *hopper_node, collective: alltoall}, range: [311, 315]}
    - {<<: *at_512, when: {<<: *hopper_node, model: *a100s}, range: 222}
    - {<<: *at_512, when: {<<: *hopper_node, model: *a100s, collective: *gathers}, range: [205, 213]}
    - {<<: *at_512, when: {<<: *hopper_node, model: *a100s, collective: alltoall}, range: 203}
    - {<<: *reduce, when: {<<: *hopper_node, model: b200}, range: [704, 838], source: ai-dynamo/aiconfigurator and stas00/ml-engineering}
    - {<<: *at_512, when: {<<: *hopper_node, model: b200, collective: *gathers}, range: [613, 617]}
    - {<<: *at_512, when: {<<: *hopper_node, model: b200, collective: alltoall}, range: 563}
    - {<<: *reduce, when: {<<: *hopper_node, model: gb200, ranks: 4}, range: [628, 680]}
    - {<<: *at_512, when: {<<: *hopper_node, model: gb200, ranks: 4, collective: *gathers}, range: [549, 564]}
    - {<<: *at_512, when: {<<: *hopper_node, model: gb200, ranks: 4, collective: alltoall}, range: 488}
    - {<<: *reduce, when: {<<: *hopper_node, model: mi300x, bytes: ">=1G"}, range: [314, 330], source: Azure/AI-benchmarking-guide and oracle-quickstart/oci-gpu-quickstarts}
    - {name: busbw, when: {<<: *hopper_node, model: mi355x, bytes: ">=8G"}, range: 407, source: *oracle}

  rdma:
    - {name: write_bw, when: {path: peer, rate: "400 *", bytes: ">=64K"}, range: [47.5, 48.9], source: *oracle}
    - {name: write_lat, when: {path: peer, bytes: "<=8"}, range: [1.8, 3.3], source: *oracle}

  train:
    - {name: tokens_per_s, when: {model: h100-sxm, ranks: 1, parameters: 1315819520, batch: 8, sequence: 2048}, range: 62373, source: *own}
