"""The labels, annotations and resources that Berth reads and writes on API objects."""

PREFIX = "berth.dev/"

GPU_TOPOLOGY = "berth.dev/gpu-topology"
NVLINK = "berth.dev/nvlink"
PLACEMENT = "berth.dev/placement"
GANG = "berth.dev/gang"
GANG_SIZE = "berth.dev/gang-size"
TOPOLOGY_REQUIRED = "berth.dev/topology-required"
TOPOLOGY_PREFERRED = "berth.dev/topology-preferred"
QUEUE = "berth.dev/queue"
PREEMPTIBLE = "berth.dev/preemptible"
MOVABLE = "berth.dev/movable"
QUEUED_AT = "berth.dev/queued-at"
DETACHED = "berth.dev/detached"
NUMA = "berth.dev/numa"
WAKE = "berth.dev/wake"
AGENT_REPORT = "berth.dev/devices"
HOLDER_POD = "berth.dev/holder"
QUEUE_GATE = "berth.dev/queue"
TELEMETRY_LABELS = "berth.dev/telemetry-labels"
LENDING = "berth.dev/lending"
ALLOW_BATCH = "berth.dev/allow-batch"
DATA = "berth.dev/data"
TAS_POLICY = "telemetry-policy"
MIRROR = "kubernetes.io/config.mirror"

ADMISSION = "berth.dev/admission"
GPUS = "berth.dev/gpus"
UUIDS = "berth.dev/gpu-uuids"
VISIBLE = "berth.dev/visible-devices"
HOLDER_PODS = "berth.dev/gpu-holders"
SHARE = "berth.dev/gpu-share"
PORTION = "berth.dev/gpu-portion"
MPS_THREADS = "berth.dev/mps-threads"
MPS_MEMORY = "berth.dev/mps-memory"
BINDING_ANNOTATIONS = (
    *(ADMISSION, GPUS, UUIDS, VISIBLE, HOLDER_PODS),
    *(SHARE, PORTION, MPS_THREADS, MPS_MEMORY),
)
"""The annotations that only a Binding of Berth's may write."""

GPU_RESOURCE = "nvidia.com/gpu"
MARKER_RESOURCE = "berth.dev/scheduling"
"""A resource requested only so that the default scheduler brings a pod without GPUs to Berth."""
TAS_RESOURCE = "telemetry/scheduling"
UNCOUNTED_RESOURCES = (MARKER_RESOURCE, TAS_RESOURCE)
"""Resources that no node has. Neither kube-scheduler nor Berth counts them."""
