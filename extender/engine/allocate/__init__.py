"""Giving holds to the units that fit without evicting anything. Start at `allocate.py`."""
