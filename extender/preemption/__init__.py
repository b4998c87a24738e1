"""Choosing victims: which running pods would have to go for waiting ones to start.

Nothing here evicts a pod or changes the index for good. `engine/evict/` acts on the results.

- Which of consolidation, reclaim and preemption is tried, and in what order: `find.py`.
- Whether a pod may be **reclaimed** for another queue: `reclaim.py`.
- Whether it may be preempted by priority, or moved: `_preempt` and `move_of` in `policy.py`.
- What protects it whoever asks, such as a disruption budget: `protections.py`.
- Which of the pods that may go do go: `search.py` for the whole preemptor, `places.py` across
  nodes and `node_victims.py` on one node, by the order of `DisruptionCost` in `scenario.py`, which
  `cost.py` works out.
- Every other way, if that greedy search fails: `exhaustive.py` and `victim_sets.py`, within the
  bounds of `reach.py`.
- Which pods stand in the way by anti-affinity, spread or volumes: `domain_limits.py`.
- Whether the victims that kube-scheduler proposes are allowed: `proposals.py`.

The *preemptor* is the pod or gang that waits. A *place* is room for one of its pods.
"""
