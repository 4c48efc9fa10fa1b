name: sdc
summary: A search for silent corruption that lasts 4 hours, and training in lockstep, for idle nodes
steps:
  - {bench: health}
  - {bench: sdc, options: {seconds: 4h}}
  - {bench: train, optional: true, options: {steps: 1000, lockstep: true}}
