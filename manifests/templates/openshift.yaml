{{- if include "berth.openshift" . }}
{{- $name := include "berth.name" . }}
{{- $grants := list }}
{{- /* The agents need root and host paths. Holders have a fixed user, and Berth creates them. */}}
{{- if .Values.agent.enabled }}
{{- $grants = append $grants (dict "account" (print $name "-agent") "scc" "privileged" "in" .Release.Namespace) }}
{{- end }}
{{- if include "berth.hasCgroupAgent" . }}
{{- $grants = append $grants (dict "account" (print $name "-cgroups") "scc" "privileged" "in" .Release.Namespace) }}
{{- end }}
{{- if include "berth.shares" . }}
{{- $grants = append $grants (dict "account" $name "scc" "nonroot-v2" "in" (include "berth.holderNamespace" .)) }}
{{- end }}
{{- range $grants }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .account }}-scc
  namespace: {{ .in }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ .scc }}]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .account }}-scc
  namespace: {{ .in }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .account }}-scc}
subjects:
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- end }}
