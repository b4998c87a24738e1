{{- $name := include "berth.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
---
# What Berth itself needs. kube-scheduler's rights come from the two built-in roles bound below.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods/binding, events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ first .Values.config.schedulerNames | quote }}]
    verbs: [get, update]
{{- range list
  (dict "kind" "ClusterRole" "role" $name "as" $name)
  (dict "kind" "ClusterRole" "role" "system:kube-scheduler" "as" (print $name "-kube-scheduler"))
  (dict "kind" "ClusterRole" "role" "system:volume-scheduler" "as" (print $name "-volume-scheduler"))
  (dict "kind" "Role" "role" $name "as" $name "in" .Release.Namespace)
  (dict "kind" "Role" "role" "extension-apiserver-authentication-reader" "as" (print $name "-authentication-reader") "in" "kube-system")
}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .as }}
  {{- with .in }}
  namespace: {{ . }}
  {{- end }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .role | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
