"""Why a job waits or is where it is, what would start it, and how the cluster stands.

Every answer comes from the planner and the search for victims, in trials that are undone.
"""
