"""Which pod has which GPU and NUMA zone on one node, and what kubelet will pick next.

kubelet and the device plugin choose devices, and a scheduler does not. So Berth predicts their
choice, and prefers what the node's agent has observed once there is a report.

    assignment          every pod's devices: observed, recorded or predicted
    shared_gpus         fractional GPUs, their sharers and their holder pods
    claims              DRA devices: allocated, predicted, or chosen by Berth
    allocator           kube-scheduler's rules for allocating those
    links               NVLink matrices, and the device plugin's predicted choice
    link_outcomes       whether every choice that it might make is linked
    topology_manager    kubelet's NUMA admission
    zone_availability   which pods a NodeResourceTopology has already counted
"""
