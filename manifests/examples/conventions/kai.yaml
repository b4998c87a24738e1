# Needs compat/kai.yaml. One prefill pod and two decode pods start together; the third is extra.
apiVersion: scheduling.run.ai/v2alpha2
kind: PodGroup
metadata:
  name: inference
spec:
  subGroups:
    - {name: prefill, minMember: 1}
    - {name: decode, minMember: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: prefill
spec:
  parallelism: 1
  completions: 1
  template:
    metadata:
      labels:
        kai.scheduler/subgroup-name: prefill
      annotations:
        pod-group-name: inference
        kai.scheduler/skip-podgrouper: "true"
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.6.3-base-ubuntu24.04
          command: [sleep, "60"]
          resources:
            limits: {nvidia.com/gpu: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: decode
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels:
        kai.scheduler/subgroup-name: decode
      annotations:
        pod-group-name: inference
        kai.scheduler/skip-podgrouper: "true"
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.6.3-base-ubuntu24.04
          command: [sleep, "60"]
          resources:
            limits: {nvidia.com/gpu: 1}
