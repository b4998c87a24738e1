"""The sources of live metrics: Prometheus, and the custom metrics API."""
