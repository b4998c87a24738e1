"""A day in a shared cluster, event by event. docs/benchmarks/simulator.md says what is assumed."""
