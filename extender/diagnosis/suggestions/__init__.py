"""The changes that would let a waiting job start. `search.py` is the entry point."""
