"""Co-location: lends the CPU and memory that services leave idle to batch pods.

`app` polls what nodes and pods use, and the engine passes each poll to `Lending`. The amounts go
into the node table for placement, and onto each node's status as batch resources. When a node's use
gets too high, `pressure` chooses the batch pods that the engine evicts. Pairs of values are CPU in
millicores, then memory in bytes.

    lending       `Lending`, the entry point: what each node lends, and why
    node_usage    each node's measured use, checked and split into services and batch
    batch_usage   the batch pods' part of that
    node_pods     the pods on each node, and their expected use
    forecast      the coming peak of the service load
    pressure      which batch pods must go
    node_status   which nodes' statuses need a write
"""
