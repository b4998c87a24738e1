{{- define "berth.name" -}}
{{- if contains "berth" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-berth{{ end -}}
{{- end }}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "berth.labels" -}}
{{ include "berth.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Managed clusters report versions such as v1.33.4-gke.100, for which there is no image. */}}
{{- define "berth.schedulerTag" -}}
{{- .Values.scheduler.image.tag | default (regexFind "^v[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version) | required "set scheduler.image.tag: the cluster's version has no patch number" -}}
{{- end }}

{{- define "berth.replicas" -}}
{{- if .Values.config.shadow }}{{ min .Values.replicas 1 }}{{ else }}{{ .Values.replicas }}{{ end -}}
{{- end }}

{{/* Names that begin with system- are reserved. */}}
{{- define "berth.priorityClass" -}}
{{- .Values.priorityClassName | default (regexReplaceAll "^system-" (include "berth.name" .) "berth-system-") -}}
{{- end }}

{{- define "berth.holderNamespace" -}}
{{- .Values.config.holderNamespace | default .Release.Namespace -}}
{{- end }}

{{/* These five give "true" or nothing. A shadow has no kube-scheduler and no webhook. */}}
{{- define "berth.acts" -}}
{{- if not .Values.config.shadow }}true{{ end -}}
{{- end }}

{{- define "berth.admits" -}}
{{- if and (include "berth.acts" .) .Values.webhook.enabled }}true{{ end -}}
{{- end }}

{{- define "berth.enrols" -}}
{{- if and (include "berth.admits" .) (not .Values.webhook.secret) }}true{{ end -}}
{{- end }}

{{- define "berth.shares" -}}
{{- if and (include "berth.acts" .) (dig "sharing" true .Values.config) }}true{{ end -}}
{{- end }}

{{- define "berth.openshift" -}}
{{- if or .Values.openshift (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}true{{ end -}}
{{- end }}

{{/* What both agents' pods have in their securityContext. */}}
{{- define "berth.agentSecurity" -}}
seccompProfile: {type: RuntimeDefault}
{{- if include "berth.openshift" . }}
# SELinux keeps ordinary containers from kubelet's socket and the host's files.
seLinuxOptions: {type: spc_t}
{{- end }}
{{- end }}

{{- define "berth.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* kubelet's own HTTP probes cannot reach a port on loopback. */}}
{{- define "berth.probe" -}}
exec:
  command:
    - python
    - -c
    - "import http.client as h; c = h.HTTPConnection('127.0.0.1', {{ .port }}); c.request('GET', '{{ .path }}'); r = c.getresponse(); print(r.read().decode()); exit(r.status != 200)"
timeoutSeconds: 5
{{- end }}

{{/* What `berth scheduler-config` prints. A test keeps the two equal. */}}
{{- define "berth.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
percentageOfNodesToScore: 100
clientConnection: {qps: 500, burst: 1000}
leaderElection:
  leaderElect: true
  resourceNamespace: {{ .Release.Namespace }}
  resourceName: {{ first .Values.config.schedulerNames | quote }}
  leaseDuration: 10s
  renewDeadline: 7s
  retryPeriod: 1s
profiles:
  {{- range .Values.config.schedulerNames }}
  - schedulerName: {{ . | quote }}
    plugins:
      score:
        disabled:
          - name: NodeResourcesFit
          - name: NodeResourcesBalancedAllocation
          - name: ImageLocality
        enabled:
          - {name: NodeAffinity, weight: 6}
    pluginConfig:
      - name: NodeResourcesFit
        args:
          ignoredResources: {{ concat (list "berth.dev/scheduling" "telemetry/scheduling") ($.Values.config.ignoredResources | default list) | uniq | toJson }}
      - name: PodTopologySpread
        args: {defaultingType: List}
  {{- end }}
extenders:
  - urlPrefix: http://127.0.0.1:{{ .Values.port }}
    nodeCacheCapable: true
    ignorable: false
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 5
    httpTimeout: 5s
  - urlPrefix: http://127.0.0.1:{{ .Values.port }}
    nodeCacheCapable: true
    ignorable: false
    bindVerb: bind
    httpTimeout: {{ .Values.config.bindTimeoutSeconds }}s
{{- end }}

{{- /* The custom resources that own pods, by API group. */}}
{{- define "berth.customWorkloads" -}}
argoproj.io: [workflows]
batch.volcano.sh: [jobs]
jobset.x-k8s.io: [jobsets]
kubeflow.org: [jaxjobs, mpijobs, notebooks, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
leaderworkerset.x-k8s.io: [leaderworkersets]
ray.io: [rayclusters, raycronjobs, rayjobs, rayservices]
serving.knative.dev: [configurations, revisions, services]
sparkoperator.k8s.io: [sparkapplications]
trainer.kubeflow.org: [trainjobs]
{{- end }}

{{/* The names of the ConfigMaps in which Berth keeps its records, as JSON. One is for each month. */}}
{{- define "berth.records" -}}
{{- $prefix := first .Values.config.schedulerNames }}
{{- $names := list (print $prefix "-run-times") (print $prefix "-evictions") (print $prefix "-usage") }}
{{- range until 14 }}
{{- $names = append $names (print $prefix "-usage-" .) }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* CEL for: the object has an owner, and comes from a controller or an administrator. */}}
{{- define "berth.byAController" -}}
has(object.metadata.ownerReferences) && (request.userInfo.username == 'system:kube-controller-manager' || 'system:masters' in request.userInfo.groups || request.userInfo.username.startsWith('system:serviceaccount:') && !request.userInfo.username.startsWith('system:serviceaccount:' + request.namespace + ':'))
{{- end }}

{{/* "true" if the cgroup agent runs: as cgroupAgent.enabled says, or else if any node lends. */}}
{{- define "berth.hasCgroupAgent" -}}
{{- $lends := and (.Values.config.colocation).enabled .Values.config.colocation.pools (not .Values.config.shadow) -}}
{{- if ternary .Values.cgroupAgent.enabled $lends (kindIs "bool" .Values.cgroupAgent.enabled) }}true{{ end -}}
{{- end }}
