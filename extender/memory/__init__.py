"""What a snapshot keeps of the scheduler, beyond the cluster's objects."""
