"""`berth lab chaos`: two replicas under faults, and a checker that trusts neither."""
