# Needs Kubeflow Trainer. The gang is that of the JobSet which the TrainJob creates: three nodes.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: on-berth
spec:
  mlPolicy: {numNodes: 1}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                spec:
                  schedulerName: berth
                  restartPolicy: Never
                  containers:
                    - name: node
                      image: nvidia/cuda:12.6.3-base-ubuntu24.04
                      command: [sleep, "60"]
                      resources:
                        limits: {nvidia.com/gpu: 1}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: train
spec:
  runtimeRef: {name: on-berth, kind: TrainingRuntime}
  trainer: {numNodes: 3}
