# Needs compat/volcano.yaml. The parameter server and two workers start together.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: volcano
spec:
  minMember: 3
  minTaskMember: {ps: 1, worker: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: volcano-ps
spec:
  parallelism: 1
  completions: 1
  template:
    metadata:
      annotations:
        scheduling.k8s.io/group-name: volcano
        volcano.sh/task-spec: ps
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.6.3-base-ubuntu24.04
          command: [sleep, "60"]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: volcano-worker
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      annotations:
        scheduling.k8s.io/group-name: volcano
        volcano.sh/task-spec: worker
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.6.3-base-ubuntu24.04
          command: [sleep, "60"]
          resources:
            limits: {nvidia.com/gpu: 1}
