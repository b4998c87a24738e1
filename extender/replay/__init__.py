"""Runs the engine through simulated time: over a job history, or on from the present.

`replay.py` is the clock and the stand-in for the cluster. `berth simulate trace` gives it jobs with
their true durations. `estimates.py` gives it a copy of the live state, and durations that are drawn
by `draws.py`, to say when the waiting jobs will start.
"""
