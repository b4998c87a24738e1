"""A day in a shared cluster, event by event. docs/simulator.md says what is assumed."""
