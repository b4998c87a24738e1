"""Saving a cluster to a file, and serving such a file in place of a cluster."""
