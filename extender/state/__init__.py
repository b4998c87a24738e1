"""What the scheduler remembers. Nothing here decides anything: `extender.engine` does.

`state.py` has the container of all parts, and `units.py` the record of whatever waits.
"""
