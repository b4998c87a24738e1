{{- if include "berth.acts" . }}
# A drain must not take a holder before its sharers have gone. Berth deletes it then.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "berth.name" . }}-holders
  namespace: {{ include "berth.holderNamespace" . }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  # Holders have no controller that scales, which rules out maxUnavailable.
  minAvailable: 1000000
  selector:
    matchLabels: {berth.dev/holder: "true"}
{{- end }}
