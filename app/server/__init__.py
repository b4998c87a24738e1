"""`berth serve`: the listeners, and the wiring of a runtime to a cluster or a snapshot."""
