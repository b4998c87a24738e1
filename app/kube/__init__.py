"""Talking to the API server: the client, the one informer loop, the Lease and token reviews."""
