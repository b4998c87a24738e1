"""The four verbs, the gang gate, the background pass and explanations.

Each is a plain function of an `Engine` and the time, in seconds on any steady clock. None of them
awaits, so on one event loop they need no locks. What must happen in the world is left in the
engine's outbox as actions.
"""
