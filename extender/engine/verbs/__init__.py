"""The four calls that kube-scheduler makes on an extender."""
