"""Talking to the API server: the client, the one informer loop, and the writers."""
