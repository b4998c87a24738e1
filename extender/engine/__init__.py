"""The decisions: the four verbs, the handlers of the watches' events, and the background cycle.

Each is a plain function of a `SchedulerState` and the time, in seconds on a steady clock. None of
them awaits, so on one event loop they need no locks. What must happen in the cluster is left in the
state's outbox as actions. Start at `lifecycle.py` and `cycle.py`.
"""
