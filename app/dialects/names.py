"""The names that Berth reads and writes on API objects."""

GPU_TOPOLOGY = "berth.dev/gpu-topology"
NVLINK = "berth.dev/nvlink"
PLACEMENT = "berth.dev/placement"
GANG = "berth.dev/gang"
GANG_SIZE = "berth.dev/gang-size"
TOPOLOGY_REQUIRED = "berth.dev/topology-required"
TOPOLOGY_PREFERRED = "berth.dev/topology-preferred"
QUEUE = "berth.dev/queue"
PREEMPTIBLE = "berth.dev/preemptible"
GPUS = "berth.dev/gpus"
WAKE = "berth.dev/wake"

GPU_RESOURCE = "nvidia.com/gpu"
MARKER_RESOURCE = "berth.dev/scheduling"
"""Requested only so that the default scheduler brings a pod without GPUs to Berth."""
UNCOUNTED_RESOURCES = (MARKER_RESOURCE, "telemetry/scheduling")
"""No node has these. Neither kube-scheduler nor Berth counts them."""
