# Needs LeaderWorkerSet. Each replica, a leader and two workers, is a gang of its own.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: serve
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 3
    workerTemplate:
      spec:
        schedulerName: berth
        containers:
          - name: main
            image: nvidia/cuda:12.6.3-base-ubuntu24.04
            command: [sleep, infinity]
            resources:
              limits: {nvidia.com/gpu: 1}
