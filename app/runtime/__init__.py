"""Runs the scheduler on the event loop, with what the routes, watches and writers share."""
