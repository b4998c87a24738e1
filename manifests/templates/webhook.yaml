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
{{- $records := toJson (list "berth.dev/admission" "berth.dev/recorded-runtime" "berth.dev/recorded-priority" "berth.dev/gpus" "berth.dev/gpu-uuids" "berth.dev/visible-devices" "berth.dev/gpu-holders" "berth.dev/gpu-share" "berth.dev/gpu-portion" "berth.dev/mps-threads" "berth.dev/mps-memory" "berth.dev/hami-memory" "berth.dev/gpu-enforcement" "berth.dev/user") }}
{{- $differs := "object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k]" }}
{{- $nri := printf "oldObject.metadata.?annotations[?'berth.dev/gpu-holders'].hasValue() && [object, oldObject].exists(o, o.metadata.?annotations.orValue({}).exists(k, k.startsWith('nvidia.cdi.k8s.io/container.') && %s))" $differs }}
{{- $tas := ternary " || object.spec.containers.exists(c, c.?resources.?limits[?'telemetry/scheduling'].hasValue())" "" (not (empty (.Values.config.telemetry).adoptPods)) }}
{{- $profiled := ternary " || request.namespace != 'kube-system'" "" (not (empty (.Values.config.colocation).enabled)) }}
{{- $foreign := printf "request.namespace != '%s' || !(object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') in ['berth', 'berth-agent', 'berth-cgroups'])" .Release.Namespace }}
{{- $foreign = print "!has(request.namespace) || " $foreign }}
{{- $both := list "CREATE" "UPDATE" }}
{{- $template := "(has(object.spec.jobTemplate) ? object.spec.jobTemplate : object).spec.template" }}
{{- $marked := `[%[1]s.?metadata.?labels, %[1]s.?metadata.?annotations].exists(m, m.orValue({}).exists(k, k != 'berth.dev/holder' && ["berth.","gpu-fraction","gpu-memory","nvidia.com/container.","gpu_","kai.scheduler/queue"].exists(p, k.startsWith(p))))` }}
{{- $edited := "request.operation == 'CREATE' || object.?spec != oldObject.?spec || object.?metadata.?labels != oldObject.?metadata.?labels || object.?metadata.?annotations != oldObject.?metadata.?annotations" }}
{{- $victim := "?status.?conditions.orValue([]).exists(c, c.?reason.orValue('') == 'PreemptionByScheduler')" }}
{{- $templated := toJson (list "batch.volcano.sh" "jobset.x-k8s.io" "kubeflow.org" "leaderworkerset.x-k8s.io" "ray.io") }}
{{- $custom := include "berth.customWorkloads" . | fromYaml }}
{{- range .Values.config.workloadKinds }}
{{- if not (has .group (list "apps" "batch")) }}
{{- $_ := set $custom .group (append (get $custom .group | default list) (print (lower .kind) "s") | uniq | sortAlpha) }}
{{- end }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  # Webhooks are called in the order of these names, and an earlier one may route a pod to Berth.
  name: zz-{{ include "berth.name" . }}
  labels: {{- include "berth.labels" . | nindent 4 }}
  {{- with .Values.webhook.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
webhooks:
  {{- range list
    (dict "name" "pods" "operations" (list "CREATE") "resources" (dict "" (list "pods"))
      "when" (printf "object%s || %s%s%s" $ours (printf $marked "object") $tas $profiled))
    (dict "name" "records" "operations" (list "UPDATE") "resources" (dict "" (list "pods"))
      "when" (printf "%s.exists(k, %s) || %s" $records $differs $nri))
    (dict "name" "debuggers" "operations" (list "UPDATE") "resources" (dict "" (list "pods/ephemeralcontainers"))
      "when" "object.metadata.?annotations[?'berth.dev/gpu-holders'].hasValue()")
    (dict "name" "resizes" "operations" (list "UPDATE") "resources" (dict "" (list "pods/resize"))
      "when" (printf "object%s || %s" $ours (printf $marked "object")))
    (dict "name" "victims" "operations" (list "UPDATE") "resources" (dict "" (list "pods/status"))
      "when" (printf "(object%s) && object.%s && !oldObject.%s" $ours $victim $victim))
    (dict "name" "templates" "operations" $both
      "resources" (dict "apps" (list "daemonsets" "deployments" "statefulsets") "batch" (list "cronjobs" "jobs"))
      "when" (printf "%s%s || %s || %s" $template $ours (printf $marked $template) (printf $marked "object")))
    (dict "name" "replicasets" "operations" $both "resources" (dict "apps" (list "replicasets"))
      "when" (printf "(object.spec.template%s || %s) && !(%s)" $ours (printf $marked "object") (include "berth.byAController" .)))
    (dict "name" "workloads" "operations" $both "resources" $custom "version" "*"
      "when" (printf "(request.operation == 'CREATE' || request.resource.group in %s || %s || %s) && (%s)" $templated (printf $marked "object") (printf $marked "oldObject") $edited))
    (dict "name" "queues" "operations" $both "resources" (dict "berth.dev" (list "queues")) "version" "*" "when" $edited)
  }}
  {{- $operations := .operations }}
  {{- $version := .version | default "v1" }}
  - name: {{ .name }}.berth.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    reinvocationPolicy: {{ ternary "IfNeeded" "Never" (has .name (list "pods" "debuggers")) }}
    timeoutSeconds: 5
    clientConfig:
      service:
        name: {{ $name }}
        namespace: {{ $.Release.Namespace }}
        {{- if not (include "berth.enrols" $) }}
        path: /admit
        {{- end }}
      {{- with $.Values.webhook.caBundle }}
      caBundle: {{ b64enc . }}
      {{- end }}
    rules:
      {{- range $group, $resources := .resources }}
      - {apiGroups: [{{ quote $group }}], apiVersions: [{{ quote $version }}], resources: {{ toJson $resources }}, operations: {{ toJson $operations }}}
      {{- end }}
    matchConditions:
      - {name: concerns-berth, expression: {{ quote .when }}}
      - {name: is-not-berth-itself, expression: {{ quote $foreign }}}
  {{- end }}
{{- end }}
