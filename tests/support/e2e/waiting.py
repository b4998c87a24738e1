"""Waiting for a condition of the cluster without keeping the API server busy."""

import time

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 0.25


def wait_for(condition, what, seconds=30):
    """Poll until the condition gives something true, and return that.

    The pauses grow with the wait. The lab's own `wait_for` keeps them short, as benchmarks are
    timed by it.
    """
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        if waited > seconds:
            raise AssertionError(f"waited {seconds:g} s for {what}")
        time.sleep(min(max(waited / 5, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
    return result
