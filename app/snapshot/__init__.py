"""A file of nodes, pods, their workloads and queues, standing in for a cluster."""
