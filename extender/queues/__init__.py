"""Queues: what each has and may have, its fair share, and whose turn it is."""
