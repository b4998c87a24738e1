"""Turn the queues of Kueue and Volcano into Berth's, for `berth import`."""
