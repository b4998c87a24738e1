# A Job's pods start one by one unless it gives a minimum. These three start together.
apiVersion: batch/v1
kind: Job
metadata:
  name: job
  annotations:
    berth.dev/gang-size: "3"
spec:
  parallelism: 3
  completions: 3
  completionMode: Indexed
  podFailurePolicy: # For node drains. Berth's own evictions never count towards backoffLimit.
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.6.3-base-ubuntu24.04
          command: [sleep, "60"]
          resources:
            limits: {nvidia.com/gpu: 1}
