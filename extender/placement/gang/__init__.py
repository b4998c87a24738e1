"""Placing the members of a gang together. `search.py` is the entry point."""
