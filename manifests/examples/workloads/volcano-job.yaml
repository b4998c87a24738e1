# Needs Volcano's controllers and webhook, but not its scheduler. Berth admits the Job's PodGroup,
# and the master and both workers start together.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: vcjob
spec:
  schedulerName: berth
  minAvailable: 3
  tasks:
    - name: master
      replicas: 1
      template:
        spec: &pod
          restartPolicy: Never
          containers:
            - name: main
              image: nvidia/cuda:12.6.3-base-ubuntu24.04
              command: [sleep, "60"]
              resources:
                limits: {nvidia.com/gpu: 1}
    - name: worker
      replicas: 2
      template:
        spec: *pod
