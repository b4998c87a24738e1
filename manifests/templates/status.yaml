{{- if .Values.status.enabled }}
{{- $name := print (include "berth.name" .) "-status" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
    app.kubernetes.io/component: status
spec:
  selector: {{- include "berth.selector" . | nindent 4 }}
  # A Berth that is not ready says why, and its metrics are then wanted most.
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: 80, targetPort: status}
---
{{- with .Values.status.allowFrom }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "berth.selector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # A standby hands questions on to the replica that acts.
    - from: {{ append . (dict "podSelector" (dict "matchLabels" (include "berth.selector" $ | fromYaml))) | toJson }}
      ports: [{port: {{ $.Values.status.port }}}]
    # The pod's other ports stay open: kube-scheduler's, and the webhook.
    - ports:
        - {port: 10259}
        {{- if include "berth.admits" $ }}
        - {port: {{ $.Values.webhook.port }}}
        {{- end }}
---
{{- end }}
# To find the Service, and to reach it through the API server. A dry run is a POST, hence create.
{{- range list
  (dict "kind" "ClusterRole" "rule" (dict "resources" (list "services") "resourceNames" (list $name) "verbs" (list "list")))
  (dict "kind" "Role" "rule" (dict "resources" (list "services/proxy") "resourceNames" (list (print $name ":http")) "verbs" (list "get" "create")))
}}
{{- $namespace := ternary (print "namespace: " $.Release.Namespace) "" (eq .kind "Role") }}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata:
  name: {{ $name }}-reader
  {{ $namespace }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
rules:
  - {{ merge .rule (dict "apiGroups" (list "")) | toJson }}
---
{{- if $.Values.status.readers }}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ $name }}-reader
  {{ $namespace }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ $name }}-reader}
subjects: {{ toJson $.Values.status.readers }}
---
{{- end }}
{{- end }}
{{- end }}
