# GPUs for the Queue of queues.yaml on one day, and a night of maintenance. Set the times first.
apiVersion: berth.dev/v1alpha1
kind: Reservation
metadata: {name: demo-day}
spec:
  start: "2030-01-15T09:00:00Z"
  end: "2030-01-15T17:00:00Z"
  queue: research
  resources: {nvidia.com/gpu: 8}
---
apiVersion: berth.dev/v1alpha1
kind: Reservation
metadata: {name: firmware}
spec:
  start: "2030-01-19T22:00:00+01:00"
  end: "2030-01-20T04:00:00+01:00"
  nodeSelector: {example.com/pool: old}
