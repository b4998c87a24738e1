{{- if .Values.status.enabled }}
{{- $service := print (include "berth.name" .) "-status" }}
{{- $name := print $service "-reader" }}
# The API server's proxy does not tell Berth who is asking, so readers send a token of this account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
automountServiceAccountToken: false
{{- /* A dry run is a POST, hence create. */}}
{{- $proxy := dict "resources" (list "services/proxy") "resourceNames" (list (print $service ":http")) "verbs" (list "get" "create") }}
{{- $find := dict "resources" (list "services") "resourceNames" (list $service) "verbs" (list "list") }}
{{- $token := dict "resources" (list "serviceaccounts/token") "resourceNames" (list $name) "verbs" (list "create") }}
{{- $account := dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace }}
{{- range list
  (dict "kind" "ClusterRole" "name" $name "rules" (list $find) "subjects" .Values.status.readers)
  (dict "kind" "Role" "name" $name "rules" (list $proxy $token) "subjects" .Values.status.readers)
  (dict "kind" "Role" "name" (print $service "-proxy") "rules" (list $proxy) "subjects" (list $account))
}}
{{- $namespace := ternary (print "namespace: " $.Release.Namespace) "" (eq .kind "Role") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata:
  name: {{ .name }}
  {{ $namespace }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
rules:
  {{- range .rules }}
  - {{ merge (dict "apiGroups" (list "")) . | toJson }}
  {{- end }}
{{- if .subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .name }}
  {{ $namespace }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects: {{ toJson .subjects }}
{{- end }}
{{- end }}
---
# RBAC cannot narrow a token, so this does: it is good for Berth alone, and soon ends.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [serviceaccounts/token]
        resourceNames: [{{ $name }}]
        operations: [CREATE]
  matchConditions:
    - name: in-berths-namespace
      expression: request.namespace == '{{ .Release.Namespace }}'
  validations:
    - message: a reader's token must have the audience berth.dev/status, and no other
      expression: object.spec.audiences == ['berth.dev/status']
    - message: a reader's token may last for at most 600 seconds
      expression: object.spec.expirationSeconds <= 600
    - message: a reader's token may not be bound to an object
      expression: dyn(object.spec).?boundObjectRef.orValue(null) == null
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
