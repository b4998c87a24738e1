image:
  # No image is published. Build the Dockerfile, push it, and name it here.
  repository: berth
  tag: "" # Default: the chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2 # One acts. The others stand by, with the cluster already read.

scheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: "" # Default: the cluster's own version.
  verbosity: 0
  featureGates: {} # Those of your cluster's own kube-scheduler: {DRAExtendedResource: true}.
  extraArgs: [] # More flags: [--logging-format=json].
  resources:
    requests: {cpu: 250m, memory: 256Mi}

# Berth's config file; docs/reference/settings.md lists the keys. kube-scheduler's configuration
# follows schedulerNames, bindTimeoutSeconds and ignoredResources.
config:
  schedulerNames: [berth]
  bindTimeoutSeconds: 120
  ignoredResources: []
  # The GPU Operator's RuntimeClass. Use "" where NVIDIA's runtime is the default and has no class.
  shareRuntimeClass: nvidia

# Where metrics are read. Without it, only from the custom metrics API and metrics-server.
prometheus:
  url: ""
  tokenSecret: "" # A Secret with a bearer token under the key token.
  caSecret: "" # A Secret with the CA's certificate under the key ca.crt.

webhook:
  enabled: true
  port: 9443
  # Berth makes its own certificate. To bring yours, name a Secret with tls.crt and tls.key, and
  # give its authority in PEM, or annotations such as cert-manager.io/inject-ca-from.
  secret: ""
  caBundle: ""
  annotations: {}

# The status port: berth explain, status, snapshot and ui. Its probes and /metrics answer anyone.
# The rest shows the names and labels of all pods, and only to administrators and readers.
status:
  enabled: true
  port: 8443 # Plain HTTP, on a port that the usual EKS security groups open to the control plane.
  readers: [] # RBAC subjects that may ask: {kind: Group, name: ml}.
  allowFrom: [] # NetworkPolicy peers. If there are any, nobody else reaches the port.

monitoring:
  dashboard:
    enabled: false # A ConfigMap for Grafana's sidecar.
    labels: {grafana_dashboard: "1"}
  alerts:
    enabled: false # A PrometheusRule, which needs the Prometheus Operator.
    labels: {}
  serviceMonitor:
    enabled: false # So does this.
    labels: {}

agent:
  enabled: true
  runtimeClassName: nvidia
  nri: false # For the GPU Operator's cdi.nriPluginEnabled. Neither the agent nor sharers get a class.
  nodeSelector: {nvidia.com/gpu.present: "true"}
  tolerations: [{operator: Exists}]
  podResources: /var/lib/kubelet/pod-resources
  kubeletConfig: /var/lib/kubelet/config.yaml # For its Topology Manager policy.
  kubeletConfigDir: "" # kubelet's --config-dir, if it has one. It must exist on every GPU node.
  hamiCoreBase: /usr/local # HAMi-core's library, if installed, is in this folder's vgpu.
  runAsUser: 0 # Only root may open kubelet's socket, unless you let the group root write it.
  hostPID: true # To tell which pod uses how much of a shared GPU.
  resources:
    requests: {cpu: 20m, memory: 192Mi}

# The agent again, on the nodes that lend, to limit and throttle batch pods through cgroup v2.
cgroupAgent:
  enabled: null # Default: on the nodes of config.colocation's pools, whenever that is enabled.
  nodeSelector: {}
  tolerations: [{operator: Exists}]
  root: /sys/fs/cgroup
  resources:
    requests: {cpu: 50m, memory: 192Mi}

# More rules for Berth's ClusterRole, say for a kind in workloadKinds whose plural is irregular.
extraRules: []

# A cluster that serves security.openshift.io is taken for OpenShift. Set this for helm template.
openshift: false

env: [] # For Berth's container, as in any pod: [{name: NO_PROXY, value: 10.96.0.0/12}].
port: 8888 # On the pod's loopback only.
resources:
  requests: {cpu: 500m, memory: 512Mi}

priorityClassName: "" # Default: a class of the chart's own, above every workload's.
nodeSelector: {}
tolerations: []
affinity: {} # Default: the replicas prefer different nodes and zones.
