"""Run etcd, the Kubernetes servers, Prometheus and Berth as local processes."""
