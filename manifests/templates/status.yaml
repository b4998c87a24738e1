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
  # A Berth that is not ready tells its readers why, and its metrics are then wanted most.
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
{{- end }}
{{- end }}
