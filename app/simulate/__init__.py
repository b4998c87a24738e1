"""Simulations that need no cluster: the real engine, beside models of other schedulers."""
