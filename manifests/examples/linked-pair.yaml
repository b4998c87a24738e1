# Waits until a node can give it two GPUs that NVLink connects.
apiVersion: v1
kind: Pod
metadata:
  name: linked-pair
  annotations:
    berth.dev/nvlink: required
spec:
  schedulerName: berth
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.6.3-base-ubuntu24.04
      command: [nvidia-smi, topo, -m]
      resources:
        limits: {nvidia.com/gpu: 2}
