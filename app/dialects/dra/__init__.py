"""Read the objects of Dynamic Resource Allocation (DRA).

selectors   evaluate a CEL selector on a device
slices      read a ResourceSlice's devices
inventory   the cluster's slices, DeviceClasses, taint rules and allocated claims
nodes       add a node's devices to its `Node`
requests    read what a claim asks for, and what that comes to in GPUs
allocations write a claim's allocation
"""

GROUP = "resource.k8s.io"
APIS = tuple(f"{GROUP}/{version}" for version in ("v1", "v1beta2", "v1beta1"))
TAINT_RULE_APIS = (*APIS, f"{GROUP}/v1alpha3")
COMPUTE_DOMAIN_DRIVER = "compute-domain.nvidia.com"
"""Hands out a node's channel to a multi-node NVLink domain."""
