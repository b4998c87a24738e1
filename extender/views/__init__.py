"""What `app` may read of the scheduler's state, as attributes of `Scheduler`.

A view returns immutable records, copies or read-only mappings, and never one of the state's own
tables. A mapping that it returns is live: it follows later events.
"""
