# Needs no CRD.
apiVersion: batch/v1
kind: Job
metadata:
  name: koordinator
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      annotations:
        gang.scheduling.koordinator.sh/name: koordinator
        gang.scheduling.koordinator.sh/min-available: "3"
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.6.3-base-ubuntu24.04
          command: [sleep, "60"]
          resources:
            limits: {nvidia.com/gpu: 1}
