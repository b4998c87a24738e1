# Three pods on one GPU. docs/sharing.md says what a share does and does not limit.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: notebooks
spec:
  replicas: 3
  selector:
    matchLabels: {app: notebooks}
  template:
    metadata:
      labels: {app: notebooks}
      annotations:
        gpu-fraction: "0.33"
    spec:
      schedulerName: berth
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sh, -c, 'echo "$GPU_PORTION of $NVIDIA_VISIBLE_DEVICES"; sleep infinity']
