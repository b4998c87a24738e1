{{- if contains "gke" .Capabilities.KubeVersion.Version }}
{{- range without (uniq (list .Release.Namespace (include "berth.holderNamespace" .))) "kube-system" }}
---
# GKE admits critical pods, which holders and agents are, only where a quota covers them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "berth.name" $ }}-critical
  namespace: {{ . }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
spec:
  hard: {pods: "1000000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
{{- end }}
{{- end }}
