# Needs Kubernetes 1.36 with the feature gate GenericWorkload and this API switched on.
apiVersion: scheduling.k8s.io/v1alpha2
kind: PodGroup
metadata:
  name: native
spec:
  schedulingPolicy:
    gang: {minCount: 3}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: native
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      schedulerName: berth
      schedulingGroup: {podGroupName: native}
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.6.3-base-ubuntu24.04
          command: [sleep, "60"]
          resources:
            limits: {nvidia.com/gpu: 1}
