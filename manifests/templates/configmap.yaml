{{- $acts := include "berth.acts" . }}
{{- if and $acts (has "default-scheduler" .Values.config.schedulerNames) }}
{{- fail "config.schedulerNames has default-scheduler, so two schedulers would compete for its pods" }}
{{- end }}
{{- if .Values.colocation }}
{{- fail "colocation belongs under config" }}
{{- end }}
{{- if and (not $acts) .Values.cgroupAgent.enabled }}
{{- fail "config.shadow changes nothing, so switch cgroupAgent.enabled off" }}
{{- end }}
{{- if and $acts (.Values.config.telemetry).adoptPods (not .Values.webhook.enabled) }}
{{- fail "config.telemetry.adoptPods needs webhook.enabled" }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
data:
  berth.yaml: | {{- toYaml (merge (dict "holderNamespace" (include "berth.holderNamespace" .)) .Values.config) | nindent 4 }}
  {{- if $acts }}
  scheduler.yaml: | {{- include "berth.schedulerConfig" . | nindent 4 }}
  {{- end }}
