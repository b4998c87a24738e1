# Needs JobSet. A driver and two Jobs of two workers: all five pods start together.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: jobset
spec:
  replicatedJobs:
    - name: driver
      template:
        spec:
          template:
            spec:
              schedulerName: berth
              restartPolicy: Never
              containers:
                - name: main
                  image: nvidia/cuda:12.6.3-base-ubuntu24.04
                  command: [sleep, "60"]
    - name: workers
      replicas: 2
      template:
        spec:
          parallelism: 2
          completions: 2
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
