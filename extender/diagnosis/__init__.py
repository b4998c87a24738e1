"""Why a job waits or is where it is, what would start it, and how the cluster stands.

`explainer.py` is the entry point, and `assess.py` the one chain of reasoning behind its answers.
They come from the real planner and the real search for victims, in trials that are undone.
"""
