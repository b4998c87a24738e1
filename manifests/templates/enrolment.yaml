{{- if include "berth.enrols" . }}
{{- $name := include "berth.name" . }}
# Berth fills this in, and the webhooks' caBundle and path, so that every rendering is the same.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-webhook-tls
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
---
# Whoever may update a webhook may have it change anything. RBAC cannot narrow that, so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-webhook
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        resources: [mutatingwebhookconfigurations]
        operations: [UPDATE]
  matchConditions:
    - name: by-berth
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    {{- range $variable, $object := dict "new" "object" "old" "oldObject" }}
    - name: {{ $variable }}
      expression: >-
        {{ $object }}.?webhooks.orValue([]).map(w, [
        {{- range $at, $field := list "name" "rules" "matchConditions" "matchPolicy" "namespaceSelector" "objectSelector" "failurePolicy" "timeoutSeconds" "sideEffects" "reinvocationPolicy" "admissionReviewVersions" "clientConfig.?service.?name" "clientConfig.?service.?namespace" "clientConfig.?service.?port" "clientConfig.?url" }}
        {{- if $at }}, {{ end }}dyn(w.?{{ $field }})
        {{- end }}])
    {{- end }}
  validations:
    - message: Berth may change only the caBundle and the path of its webhooks
      expression: >-
        variables.new == variables.old
        {{- range list "labels" "annotations" "ownerReferences" "finalizers" }}
        && object.metadata.?{{ . }} == oldObject.metadata.?{{ . }}
        {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-webhook
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-webhook
  validationActions: [Deny]
{{- end }}
