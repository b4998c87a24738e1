# Needs Argo Workflows. Steps do not wait for each other: each pod starts alone.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  name: sweep
spec:
  schedulerName: berth
  entrypoint: sweep
  templates:
    - name: sweep
      steps:
        - - {name: trial, template: trial, withItems: [1, 2]}
    - name: trial
      container:
        image: nvidia/cuda:12.6.3-base-ubuntu24.04
        command: [sleep, "60"]
        resources:
          limits: {nvidia.com/gpu: 1}
