"""Immutable records of what is in the cluster, in the form in which the scheduler reads it.

`app.dialects` makes them from API objects. Every other package of `extender` imports this one, and
it imports none of them. Start with `pod` and `node`.

    pod           `Pod`, and `PodShape`: the part of it that decides where it fits
    node          `Node`
    resources     resource names and units
    gpus          whole, shared and counted GPUs
    gpu_links     NVLink and PCIe between GPUs, and sets of GPUs as bit masks
    numa          NUMA zones and the Topology Manager's policies
    constraints   node selectors, node affinity and tolerations
    conflicts     host ports and pod anti-affinity
    gang          a pod's gang, its subgroups and their topology requests
    queue         `Queue`
    preemption    what decides whether a pod may be evicted; PodDisruptionBudgets
    telemetry     `TelemetryPolicy`
    colocation    batch work on idle capacity; datasets
    refusal       why a pod may not have a node
    caches, text  helpers that bound the cost of what users write
"""
