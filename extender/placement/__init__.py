"""Where pods go: rules refuse nodes, scores order the rest, and the planner places gangs.

- `planner.py` is the entry point, for the engine, preemption and diagnosis alike.
- `quota.py` keeps a placement within the limits of its queues.
- `gang/` places many pods at once, as close together as they ask.
- `evaluator.py` runs `rules/` and `scores/` for one pod shape; `shape_cache.py` keeps the results.
- `rule.py` says what a rule is.
- `cluster_rules/` are the rules on volumes and between pods, and `cluster_rule.py` says what those
  are. They read a pod's `PlacementKey`, which `key.py` works out for each decision.

A node is named by its *row* in the index's table. A *place* is room for one pod of a given shape.
Nothing here changes the index except through a trial, which the caller commits or undoes.
"""
