"""A real control plane on loopback with simulated nodes, and the demo and benchmarks run on it."""

DEFAULT_KUBERNETES = "1.34"
