"""A real control plane on loopback with fake nodes, and the demo and benchmarks that run on it.

The wheel has this package and the image does not, so only `app.cli.main` may import it.
"""

DEFAULT_KUBERNETES = "1.34"
