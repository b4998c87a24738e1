# Needs Kubeflow's training operator. The master and two workers start together.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: pytorch
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template:
        spec:
          schedulerName: berth
          containers:
            - name: pytorch
              image: nvidia/cuda:12.6.3-base-ubuntu24.04
              command: [sleep, "60"]
              resources:
                limits: {nvidia.com/gpu: 1}
    Worker:
      replicas: 2
      template:
        spec:
          schedulerName: berth
          containers:
            - name: pytorch
              image: nvidia/cuda:12.6.3-base-ubuntu24.04
              command: [sleep, "60"]
              resources:
                limits: {nvidia.com/gpu: 1}
