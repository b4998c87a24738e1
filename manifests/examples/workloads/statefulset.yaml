# Two shards that start together, and a third that joins them when there is room.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shards
  annotations:
    berth.dev/gang-size: "2"
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: shards}
  template:
    metadata:
      labels: {app: shards}
    spec:
      schedulerName: berth
      containers:
        - name: main
          image: nvidia/cuda:12.6.3-base-ubuntu24.04
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 1}
