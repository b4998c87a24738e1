{{- $namespaces := list }}
{{- if or .Values.agent.enabled (include "berth.hasCgroupAgent" .) }}
{{- $namespaces = append $namespaces .Release.Namespace }}
{{- end }}
{{- if include "berth.shares" . }}
{{- $namespaces = append $namespaces (include "berth.holderNamespace" .) }}
{{- end }}
{{- range without (uniq $namespaces) "kube-system" }}
---
# GKE admits critical pods, which holders and agents are, only where a quota covers them. Every
# cluster gets it, as Argo CD does not tell a chart which is GKE.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "berth.name" $ }}-critical
  namespace: {{ . }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
spec:
  # The API server would store 1000000 as this, and GitOps tools would see a difference.
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
{{- end }}
