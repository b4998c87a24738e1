"""Reservation objects, which keep nodes for a Queue or for maintenance during a window of time.

`state/advance_reservations.py` says who may start on the nodes, and `evict/reserved_nodes.py`
clears them.
"""
