"""Evaluates telemetry policies against live node metrics.

`app` polls the metrics, and the engine passes each poll to `Telemetry`. The verdicts and scores go
into the node table, where placement reads them. Evicting is left to the engine. Times are on the
engine's steady clock, unless a name says Unix time.

    registry        `Telemetry`, the entry point: all policies, and when each is evaluated
    readings        the latest value of each metric on each node
    policy_state    one policy's verdicts
    thresholds      one rule's violations, with hold time and hysteresis
    metric_scores   scores from a policy's preference
    drain_limit     how many nodes a policy drains at once
    labels          the node labels that a policy sets
    recent_pods     pods that are too new to show in metrics
    gpu_health      which GPUs are unhealthy, and which nodes have no reading
    status          a policy's status, and explanations
"""
