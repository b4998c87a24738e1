{{- if include "berth.acts" . }}
# Berth fills this in with the run times that it learns, so that they outlast a restart.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ first .Values.config.schedulerNames }}-run-times
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
{{- end }}
