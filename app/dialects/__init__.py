"""Translation between Kubernetes API objects and the records of `extender.model`.

Other projects' labels, annotations and formats are known only here. The watches, the webhook,
snapshots and the simulator all read objects through this package, which calls no API. A reader does
not raise for a bad object: it reads what it can, and says what is wrong in the record.

- decoding: JSON to typed structs, quantities and times.
- core: Pods, Nodes and PodDisruptionBudgets.
- gpus: shares, MIG, DRA, links, NUMA zones and the agent's report.
- workloads: from a pod and its owners to its gang.
- schedulers: the objects of KAI, Volcano, Kueue, Koordinator and TAS.
"""
