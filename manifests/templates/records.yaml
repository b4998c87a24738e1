{{- if include "berth.acts" . }}
{{- range include "berth.records" . | fromJsonArray }}
---
# Berth fills these in with what must outlast a restart: run times, evictions and usage.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ . }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
  {{- if regexMatch "-usage(-[0-9]+)?$" . }}
  # These may be what teams are billed by, so they outlast the release.
  annotations: {helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: Delete=false}
  {{- end }}
{{- end }}
{{- end }}
