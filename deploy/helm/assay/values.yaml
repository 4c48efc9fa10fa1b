# docs/kubernetes.md describes the chart.

# Required: the image of `make image`, where your nodes can pull it.
image: ""
imagePullSecrets: []

# The GPU nodes.
nodeSelector: {} # default: nvidia.com/gpu.present=true, the GPU Operator's label
# Their taints. The check itself tolerates all.
tolerations:
  - {key: nvidia.com/gpu, operator: Exists}
  - {key: amd.com/gpu, operator: Exists}
# Where NVIDIA's runtime is not the default one: usually `nvidia`.
runtimeClassName: ""
# For every container that runs Assay, such as ASSAY_RAILS, or a volume with the site's limits.
# The init container, which runs in a job's namespace, gets `env` alone.
env: []
volumes: []
volumeMounts: []

# On each node, for the failures that must outlast a pod, and for the history.
stateFolder: /var/lib/assay

condition:
  type: GPUUnhealthy
  # A pass that is older than this becomes Unknown.
  staleSeconds: 300

check:
  intervalSeconds: 60
  args: [] # of `assay check`, such as [--expect-gpus, "8"]
  priorityClassName: ""
  resources:
    requests: {cpu: 20m, memory: 64Mi}

history:
  # Keeps the checks in `checks` in the state folder, for `assay history`.
  enabled: false
  size: 64M

cordon:
  # Cordons a node while its condition is True. Nothing is ever drained.
  enabled: false
  # No more nodes than this at a time, since a wrong limit fails them all.
  maxNodes: 5

sdc:
  enabled: true
  schedule: "0 3 * * *"
  # For a node to become idle, and for the run.
  deadlineSeconds: 43200
  args: [--set, sdc.seconds=30m] # of `assay run sdc`
  # Below every job's, and below the -10 at which the cluster autoscaler would keep or add a node.
  priority: -1000

# The init container that checks before a job.
preflight:
  args: [check, --exit-style, slurm]
  # Those of the job, with its RDMA resource: the kubelet then gives both the same devices.
  limits: {} # default: nvidia.com/gpu: 8
  env: [] # for jobs without RDMA, [{name: ASSAY_RAILS, value: none}]

metrics:
  port: 9410
  # These two need the Prometheus Operator. `labels` are those by which your Prometheus selects
  # them: for kube-prometheus-stack, {release: NAME}.
  podMonitor:
    enabled: false
    labels: {}
  rules:
    enabled: false
    labels: {}
    sdcOverdueDays: 7
  # A ConfigMap for Grafana's sidecar. The dashboard needs the rules.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
