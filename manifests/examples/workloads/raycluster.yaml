# Needs KubeRay. The head and two workers start together; the third joins when there is room.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ray
spec:
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        schedulerName: berth
        containers:
          - name: ray-head
            image: rayproject/ray:2.46.0
  workerGroupSpecs:
    - groupName: gpu
      minReplicas: 2
      replicas: 3
      maxReplicas: 3
      rayStartParams: {}
      template:
        spec:
          schedulerName: berth
          containers:
            - name: ray-worker
              image: rayproject/ray:2.46.0-gpu
              resources:
                limits: {nvidia.com/gpu: 1}
