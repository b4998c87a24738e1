{{- if include "berth.acts" . }}
{{- $name := include "berth.name" . }}
# Without this, the Lease waits in one flow with Berth's lists and Bindings, and a busy leader can
# lose it. The stock schemas for leader election cover only the accounts of kube-system.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}-leader-election
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ $name }}, namespace: {{ .Release.Namespace }}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [{{ .Release.Namespace }}]
          verbs: [create, get, list, update, watch]
{{- end }}
