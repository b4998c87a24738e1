# Four workers in one rack, one to a node. Name the label that your nodes have for their rack.
apiVersion: batch/v1
kind: Job
metadata:
  name: one-rack
  annotations:
    berth.dev/gang-size: "4"
    berth.dev/topology-required: network.topology.nvidia.com/leaf
spec:
  parallelism: 4
  completions: 4
  podFailurePolicy: # For node drains. Berth's own evictions never count towards backoffLimit.
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    metadata:
      labels: {app: one-rack}
    spec:
      schedulerName: berth
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: one-rack}
      restartPolicy: Never
      containers:
        - name: main
          image: nvidia/cuda:12.6.3-base-ubuntu24.04
          command: [sleep, "60"]
          resources:
            limits: {nvidia.com/gpu: 1}
