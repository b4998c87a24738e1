# Two teams under one department, and a Deployment that borrows what the other team leaves idle.
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: company}
spec:
  quota: {nvidia.com/gpu: 16}
  namespaces: [default, "team-*"]
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: research}
spec:
  parent: company
  quota: {nvidia.com/gpu: 4}
  weight: 2
---
apiVersion: berth.dev/v1alpha1
kind: Queue
metadata: {name: product}
spec:
  parent: company
  quota: {nvidia.com/gpu: 12}
  limit: {nvidia.com/gpu: 16}
  minRuntime: 10m
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sweep
  labels: {berth.dev/queue: research}
spec:
  replicas: 16
  selector: {matchLabels: {app: sweep}}
  template:
    metadata:
      labels: {app: sweep}
    spec:
      schedulerName: berth
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {nvidia.com/gpu: 1}
