# Needs compat/koordinator-colocation.yaml, and co-location enabled: see docs/guides/colocation.md.
apiVersion: config.koordinator.sh/v1alpha1
kind: ClusterColocationProfile
metadata:
  name: batch
spec:
  selector:
    matchLabels: {koordinator.sh/enable-colocation: "true"}
  qosClass: BE
  priorityClassName: koord-batch
  schedulerName: koord-scheduler
  patch:
    spec: {terminationGracePeriodSeconds: 10}
---
# An ordinary Job. The label is all that puts it on lent capacity.
apiVersion: batch/v1
kind: Job
metadata:
  name: transcode
spec:
  parallelism: 8
  completions: 100
  template:
    metadata:
      labels: {koordinator.sh/enable-colocation: "true"}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "600"]
          resources:
            limits: {cpu: 8, memory: 8Gi}
