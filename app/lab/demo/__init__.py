"""`berth demo`: the same workloads on a small fleet, with and without Berth."""
