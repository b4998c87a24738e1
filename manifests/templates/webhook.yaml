{{- if include "berth.admits" . }}
{{- $name := print (include "berth.name" .) "-webhook" }}
{{- if and .Values.webhook.caBundle (not .Values.webhook.secret) }}
{{- fail "webhook.caBundle needs webhook.secret, with the certificate that it signed" }}
{{- end }}
{{- if and .Values.webhook.secret (not (or .Values.webhook.caBundle .Values.webhook.annotations)) }}
{{- fail "webhook.secret needs webhook.caBundle, or webhook.annotations that have it injected" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  selector: {{- include "berth.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: webhook}
---
{{- /* What `berth webhook-config` prints, but for the last condition. A test keeps the two equal. */}}
{{- $ours := print ".spec.schedulerName in " (toJson .Values.config.schedulerNames) }}
{{- $records := toJson (list "berth.dev/gpus" "berth.dev/gpu-uuids" "berth.dev/visible-devices" "berth.dev/gpu-holders" "berth.dev/gpu-share" "berth.dev/gpu-portion" "berth.dev/mps-threads" "berth.dev/mps-memory") }}
{{- $own := "object.metadata.?annotations[?k]" }}
{{- $tas := ternary " || object.spec.containers.exists(c, c.?resources.?limits[?'telemetry/scheduling'].hasValue())" "" (not (empty (.Values.config.telemetry).adoptPods)) }}
{{- $profiled := ternary " || request.namespace != 'kube-system'" "" (not (empty (.Values.config.colocation).enabled)) }}
{{- $foreign := printf "request.namespace != '%s' || !(object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') in ['berth', 'berth-agent', 'berth-cgroups'])" .Release.Namespace }}
{{- $both := list "CREATE" "UPDATE" }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "berth.name" . }}
  labels: {{- include "berth.labels" . | nindent 4 }}
  {{- with .Values.webhook.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
webhooks:
  {{- range list
    (dict "name" "pods" "operations" (list "CREATE") "resources" (dict "" (list "pods"))
      "when" (printf "object%s || %s.exists(k, %s.hasValue())%s%s" $ours $records $own $tas $profiled))
    (dict "name" "records" "operations" (list "UPDATE") "resources" (dict "" (list "pods"))
      "when" (printf "%s.exists(k, %s != oldObject.metadata.?annotations[?k])" $records $own))
    (dict "name" "templates" "operations" $both
      "resources" (dict "apps" (list "daemonsets" "deployments" "statefulsets") "batch" (list "cronjobs" "jobs"))
      "when" (print "(has(object.spec.jobTemplate) ? object.spec.jobTemplate : object).spec.template" $ours))
  }}
  {{- $operations := .operations }}
  - name: {{ .name }}.berth.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ $.Release.Namespace }}, path: /admit}
      {{- with $.Values.webhook.caBundle }}
      caBundle: {{ b64enc . }}
      {{- end }}
    rules:
      {{- range $group, $resources := .resources }}
      - {apiGroups: [{{ quote $group }}], apiVersions: [v1], resources: {{ toJson $resources }}, operations: {{ toJson $operations }}}
      {{- end }}
    matchConditions:
      - {name: concerns-berth, expression: {{ quote .when }}}
      - {name: is-not-berth-itself, expression: {{ quote $foreign }}}
  {{- end }}
{{- end }}
