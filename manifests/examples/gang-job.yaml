# Four workers that start together or not at all.
apiVersion: batch/v1
kind: Job
metadata:
  name: gang-job
spec:
  parallelism: 4
  completions: 4
  podFailurePolicy: # For node drains. Berth's own evictions never count towards backoffLimit.
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    metadata:
      annotations:
        berth.dev/gang: gang-job
        berth.dev/gang-size: "4"
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: worker
          image: nvidia/cuda:12.6.3-base-ubuntu24.04
          command: [sleep, "60"]
          resources:
            limits: {nvidia.com/gpu: 2}
