{{- if (.Values.webhook).enabled }}
{{- $name := print (include "berth.name" .) "-webhook" }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $data }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $ca := genCA $name 3650 }}
{{- $own := genSignedCert $name nil (list $host) 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
data: {{ toJson $data }}
---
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
{{- /* What `berth webhook-config` prints. A test keeps the two equal. */}}
{{- $ours := print ".spec.schedulerName in " (toJson .Values.config.schedulerNames) }}
{{- $records := toJson (list "berth.dev/gpus" "berth.dev/gpu-uuids" "berth.dev/visible-devices" "berth.dev/gpu-holders" "berth.dev/gpu-share" "berth.dev/gpu-portion" "berth.dev/mps-threads" "berth.dev/mps-memory") }}
{{- $own := "object.metadata.?annotations[?k]" }}
{{- $tas := ternary " || object.spec.containers.exists(c, c.?resources.?limits[?'telemetry/scheduling'].hasValue())" "" (not (empty (.Values.config.telemetry).adoptPods)) }}
{{- $profiled := ternary " || request.namespace != 'kube-system'" "" (not (empty (.Values.config.colocation).enabled)) }}
{{- $both := list "CREATE" "UPDATE" }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "berth.name" . }}
  labels: {{- include "berth.labels" . | nindent 4 }}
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
      caBundle: {{ index $data "ca.crt" }}
    rules:
      {{- range $group, $resources := .resources }}
      - {apiGroups: [{{ quote $group }}], apiVersions: [v1], resources: {{ toJson $resources }}, operations: {{ toJson $operations }}}
      {{- end }}
    matchConditions:
      - {name: concerns-berth, expression: {{ quote .when }}}
  {{- end }}
{{- end }}
