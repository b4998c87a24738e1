# Input for `berth import -f`: a department of Volcano's with two teams.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: science}
spec:
  parent: root
  deserved: {nvidia.com/gpu: 16}
  capability: {nvidia.com/gpu: 24, cpu: 400}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: vision}
spec:
  parent: science
  deserved: {nvidia.com/gpu: 12}
  guarantee:
    resource: {nvidia.com/gpu: 4}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: speech}
spec:
  parent: science
  deserved: {nvidia.com/gpu: 4}
  reclaimable: false
