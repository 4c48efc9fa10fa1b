name: standard
summary: All of quick, then peer links, collectives, a short burn, a search for silent corruption, sustained GEMM and training, in about half a minute
extends: quick
steps:
  - {bench: peer-link}
  - {bench: collective}
  - {bench: rdma, options: {verbs: write}}
  - {bench: burn, options: {seconds: 15}}
  - {bench: sdc, options: {seconds: 3}}
  - {bench: gemm, options: {mode: sustained, types: [bf16, fp8]}}
  - {bench: train, optional: true, options: {lockstep: true}}
