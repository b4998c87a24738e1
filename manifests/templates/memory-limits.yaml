{{- if include "berth.shares" . }}
{{- $name := include "berth.name" . }}
# RBAC cannot confine a right to the names with a prefix, so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-memory-limits
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [configmaps], operations: [CREATE, DELETE]}
  matchConditions:
    - name: by-berth
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  validations:
    - message: Berth may write only ConfigMaps whose names begin with berth-gpu-limit-
      expression: >-
        (request.operation == 'DELETE' ? oldObject : object).metadata.name.startsWith('berth-gpu-limit-')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-memory-limits
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-memory-limits
  validationActions: [Deny]
{{- end }}
