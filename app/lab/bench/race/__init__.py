"""The race: the same work for any scheduler, timed from submission to the last Binding."""
