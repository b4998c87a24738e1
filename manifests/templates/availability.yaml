{{- $name := include "berth.name" . }}
{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "berth.priorityClass" . }}
  labels: {{- include "berth.labels" . | nindent 4 }}
# The highest that is not reserved for the system's own classes.
value: 1000000000
description: For Berth's own pods, which no workload may push aside.
{{- end }}
---
{{- if include "berth.acts" . }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "berth.selector" . | nindent 6 }}
{{- end }}
