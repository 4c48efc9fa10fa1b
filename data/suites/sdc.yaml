name: sdc
summary: A search for silent corruption that lasts 4 hours, for idle nodes
steps:
  - {bench: health}
  - {bench: sdc, options: {seconds: 4h}}
