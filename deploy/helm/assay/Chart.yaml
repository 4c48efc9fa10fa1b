apiVersion: v2
name: assay
description: Health checks of GPU nodes, as a node condition and as Prometheus metrics
version: 0.1.0
kubeVersion: ">=1.30.0-0"
