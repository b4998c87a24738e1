# Needs no CRD. Kueue's plain pod group.
apiVersion: v1
kind: Pod
metadata:
  name: kueue-0
  labels:
    kueue.x-k8s.io/pod-group-name: kueue
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
spec:
  schedulerName: berth
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.6.3-base-ubuntu24.04
      command: [sleep, "60"]
      resources:
        limits: {nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: kueue-1
  labels:
    kueue.x-k8s.io/pod-group-name: kueue
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
spec:
  schedulerName: berth
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.6.3-base-ubuntu24.04
      command: [sleep, "60"]
      resources:
        limits: {nvidia.com/gpu: 1}
