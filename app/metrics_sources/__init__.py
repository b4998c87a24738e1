"""The sources of live metrics (Prometheus and the metrics APIs), and the loops that poll them."""
