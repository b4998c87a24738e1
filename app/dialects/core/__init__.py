"""Read Kubernetes' own Pods, Nodes and PodDisruptionBudgets."""
