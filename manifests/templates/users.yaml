{{- if include "berth.admits" . }}
{{- $name := print (include "berth.name" .) "-users" }}
{{- $resources := include "berth.customWorkloads" . | fromYaml }}
{{- $_ := set $resources "" (list "pods") }}
{{- $_ := set $resources "apps" (list "deployments" "replicasets" "statefulsets") }}
{{- $_ := set $resources "batch" (list "cronjobs" "jobs") }}
# The webhook fails open. This keeps anyone from naming another user while it does not answer.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      {{- range $group, $plurals := $resources }}
      - {apiGroups: [{{ quote $group }}], apiVersions: ["*"], resources: {{ toJson $plurals }}, operations: [CREATE, UPDATE]}
      {{- end }}
      {{- range .Values.config.workloadKinds }}
      - {apiGroups: [{{ quote .group }}], apiVersions: ["*"], resources: [{{ print (lower .kind) "s" | quote }}], operations: [CREATE, UPDATE]}
      {{- end }}
  matchConditions:
    - name: changes-the-user
      expression: >-
        object.metadata.?annotations[?'berth.dev/user'].orValue('')
        != (oldObject == null ? '' : oldObject.metadata.?annotations[?'berth.dev/user'].orValue(''))
  variables:
    - name: byAController
      expression: {{ include "berth.byAController" . | quote }}
    - name: isOwn
      expression: >-
        (oldObject == null || !oldObject.metadata.?annotations[?'berth.dev/user'].hasValue())
        && (object.metadata.annotations['berth.dev/user'] == request.userInfo.username
        || !variables.byAController
        && request.userInfo.?extra[?'authentication.kubernetes.io/pod-uid'].hasValue())
    # Some controllers copy a workload's annotations to what they make for it.
    - name: isCopied
      expression: >-
        request.resource.resource != 'pods'
        || !(object.spec.schedulerName in {{ toJson .Values.config.schedulerNames }})
  validations:
    - message: only Berth's webhook writes the annotation berth.dev/user; leave it as it is
      expression: variables.isOwn || variables.byAController && variables.isCopied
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
