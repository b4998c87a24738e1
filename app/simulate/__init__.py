"""`berth simulate`: the real scheduler core beside models of other schedulers, with no cluster."""
