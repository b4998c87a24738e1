# Needs Kubeflow's training operator. Starts with two workers, and grows to four as room appears.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: elastic
spec:
  elasticPolicy: {minReplicas: 2, maxReplicas: 4, rdzvBackend: c10d}
  pytorchReplicaSpecs:
    Worker:
      replicas: 4
      template:
        spec:
          schedulerName: berth
          containers:
            - name: pytorch
              image: nvidia/cuda:12.6.3-base-ubuntu24.04
              command: [sleep, "60"]
              resources:
                limits: {nvidia.com/gpu: 1}
