"""The routes: kube-scheduler's four verbs, and those for people and probes."""
