apiVersion: v2
name: berth
description: A second kube-scheduler with Berth beside it, for clusters that share GPUs
type: application
version: 0.1.0
appVersion: 0.1.0
# The -0 admits the suffixes of managed clusters, such as v1.33.4-eks-abc123.
kubeVersion: ">=1.31.0-0"
