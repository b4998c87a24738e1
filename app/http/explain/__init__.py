"""`/explain`: why a pod waits, or why it is where it is."""
