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
{{- end }}
{{- $config := merge (dict "holderNamespace" (include "berth.holderNamespace" .)) .Values.config }}
{{- if and .Values.config.holderNamespace (include "berth.hasCgroupAgent" .) }}
{{- $config = merge (dict "colocation" (dict "agentNamespace" .Release.Namespace)) $config }}
{{- end }}
{{- if .Values.agent.nri }}
{{- if without (compact (list .Values.agent.runtimeClassName $config.shareRuntimeClass)) "nvidia" }}
{{- fail "agent.nri uses no RuntimeClass, so unset agent.runtimeClassName and config.shareRuntimeClass" }}
{{- end }}
{{- $_ := set $config "shareRuntimeClass" "" }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
data:
  berth.yaml: | {{- toYaml $config | nindent 4 }}
  {{- if $acts }}
  scheduler.yaml: | {{- include "berth.schedulerConfig" . | nindent 4 }}
  {{- end }}
