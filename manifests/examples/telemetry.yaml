# Keep a service on quiet nodes. It reads node-exporter's node_load1, which the operator
# must open with `telemetry: {allowedMetrics: [load1]}`; see docs/guides/telemetry.md.
apiVersion: telemetry.intel.com/v1alpha1
kind: TASPolicy
metadata:
  name: quiet
spec:
  strategies:
    scheduleonmetric:
      rules:
        - {metricname: load1, operator: LessThan}
    dontschedule:
      rules:
        - {metricname: load1, operator: GreaterThan, target: 48, clearTarget: 40}
    deschedule:
      evict: true
      rules:
        - {metricname: load1, operator: GreaterThan, target: 96, holdTime: 5m}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web, telemetry-policy: quiet}
    spec:
      schedulerName: berth
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 100m}
