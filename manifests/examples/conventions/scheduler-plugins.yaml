# Needs compat/scheduler-plugins.yaml.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: coscheduled
spec:
  minMember: 3
---
apiVersion: batch/v1
kind: Job
metadata:
  name: coscheduled
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: coscheduled
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.6.3-base-ubuntu24.04
          command: [sleep, "60"]
          resources:
            limits: {nvidia.com/gpu: 1}
