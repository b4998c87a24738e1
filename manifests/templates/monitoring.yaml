{{- $monitoring := .Values.monitoring | default dict }}
{{- if ($monitoring.dashboard).enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "berth.name" . }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ include "berth.labels" . | fromYaml | merge (deepCopy ($monitoring.dashboard.labels | default dict)) | toJson }}
data:
  berth.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
---
{{- if ($monitoring.alerts).enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ include "berth.labels" . | fromYaml | merge (deepCopy ($monitoring.alerts.labels | default dict)) | toJson }}
spec: {{ .Files.Get "monitoring/alerts.yaml" | fromYaml | toJson }}
{{- end }}
