"""The hot loops, compiled by Numba. They take arrays and numbers, and keep no state.

    fit               whether a request fits each node, and how many times
    rank              the best few nodes
    shared_gpus       where a fraction of a GPU would go on each node
    links             which GPUs the device plugin picks, and how well they are linked
    fragmentation     how much of each node's value a pod would take
    domains           the fewest racks or blocks with room for a gang
    preemption_cost   a first estimate of what it costs to make room on each node
    queue_usage       the layout of the queues' matrix, and updates to it
    fair_share        dividing a resource among queues
    queue_order       which queue goes next
    node_names        a request's node names to rows
    extent            the depth and width of a JSON text, before it is decoded

`rows` is always a list of rows of the node table. An array "by row" is indexed by such a row; one
that "follows `rows`" has an entry for each of `rows`, as most results do.

Explicit signatures compile the kernels at import, so no request waits for the compiler, and
`cache=True` keeps the machine code on disk. Numba notices only changes to a kernel's own file. So a
kernel calls no function from another file, and a file that imports a constant must change when that
does.
"""
