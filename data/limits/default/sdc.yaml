# A mismatch fails by itself, and needs no limit.
limits:
  - metric: sdc/power
    min: 75%
    method: {units: all, kernels: bulk}
    level: warn
    basis: datasheet
    source: the floor of DCGM's power test
    message: the search did not load the GPU fully
