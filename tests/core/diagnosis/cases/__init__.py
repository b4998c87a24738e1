"""Clusters on which a job waits, each with the answer that it must get."""
