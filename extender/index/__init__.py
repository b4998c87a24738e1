"""The cluster cache: every node, every bound pod and every hold, as in kube-scheduler's cache.

The engine changes the index, one event at a time. Placement and preemption read it, and try things
out in a `Trial`, which is undone unless it is committed. Start with `cluster`.

    cluster           `Index`, the entry point, and `Trial`
    allocations       a pod's place on a node, and its states from hold to bound
    node_info         one node's allocations and totals
    node_table        the same as arrays with a row per node, for the kernels
    columns           further per-node arrays, which telemetry and co-location own
    node_names        node names to rows and back
    node_load         the measured load of nodes that lend to batch pods
    network_domains   racks, blocks and zones
    pod_counts        where the pods are that a selector matches, for affinity and spread
    label_columns     the pods' labels as arrays, behind `pod_counts`
    selectors         which of many selectors match a pod
    storage/          claims, volumes and attach limits
    data_locality     which nodes have which datasets
    workload_mix      recent GPU requests, for the fragmentation score
    devices/          which pod has which GPU, and what kubelet will pick next
"""
