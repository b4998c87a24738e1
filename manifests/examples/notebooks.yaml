# Three pods on one GPU. docs/guides/sharing.md says what a share does and does not limit.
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
      # Some clusters taint their GPU nodes, and add this only to pods that request a whole GPU.
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sh, -c, 'echo "$GPU_PORTION of $NVIDIA_VISIBLE_DEVICES"; sleep infinity']
