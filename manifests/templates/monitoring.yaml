{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.dashboard.enabled }}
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
{{- if $monitoring.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ include "berth.labels" . | fromYaml | merge (deepCopy ($monitoring.alerts.labels | default dict)) | toJson }}
spec: {{ .Files.Get "monitoring/alerts.yaml" | fromYaml | toJson }}
{{- end }}
---
{{- if $monitoring.serviceMonitor.enabled }}
{{- if not .Values.status.enabled }}
{{- fail "monitoring.serviceMonitor needs status.enabled, whose port has the metrics" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ include "berth.labels" . | fromYaml | merge (deepCopy ($monitoring.serviceMonitor.labels | default dict)) | toJson }}
spec:
  selector:
    matchLabels: {{- include "berth.selector" . | nindent 6 }}
      app.kubernetes.io/component: status
  endpoints:
    - {port: http, path: /metrics}
{{- end }}
