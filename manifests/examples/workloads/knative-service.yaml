# Needs Knative Serving with kubernetes.podspec-schedulername enabled. Two replicas start together.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: model
spec:
  template:
    metadata:
      annotations:
        autoscaling.knative.dev/min-scale: "2"
    spec:
      schedulerName: berth
      containers:
        - name: main
          image: ghcr.io/knative/helloworld-go:latest
          resources:
            limits: {nvidia.com/gpu: 1}
