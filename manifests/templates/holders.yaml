{{- if include "berth.acts" . }}
# A drain must not take a holder before its sharers have gone. Berth deletes it then.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "berth.name" . }}-holders
  namespace: {{ include "berth.holderNamespace" . }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  # A budget with no amount expects no pods and allows no eviction. With minAvailable, stock alerts
  # report it as unmet or at its limit, and maxUnavailable needs a controller that scales.
  selector:
    matchLabels: {berth.dev/holder: "true"}
{{- end }}
