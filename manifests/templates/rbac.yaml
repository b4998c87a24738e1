{{- $name := include "berth.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
---
# What Berth itself needs. kube-scheduler's rights come from the two built-in roles bound below.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods/binding, pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [berth.dev, scheduling.run.ai], resources: [queues], verbs: [list, watch]}
  - {apiGroups: [berth.dev, scheduling.run.ai], resources: [queues/status], verbs: [patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch]}
  - {apiGroups: [telemetry.intel.com], resources: [taspolicies], verbs: [list, watch]}
  - {apiGroups: [telemetry.intel.com], resources: [taspolicies/status], verbs: [patch]}
  # Each metric is a subresource of nodes, which no narrower rule can name.
  - {apiGroups: [custom.metrics.k8s.io], resources: ["*"], verbs: [get]}
  {{- if (.Values.config.telemetry).trustedNamespaces }}
  # For the labels of deschedule and labeling.
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
  {{- if (.Values.config.colocation).enabled }}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [config.koordinator.sh], resources: [clustercolocationprofiles], verbs: [list, watch]}
  - {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [list]}
  {{- end }}
  {{- if .Values.config.usageHalfLifeSeconds }}
  # KAI's Queue keeps its past usage in an annotation.
  - {apiGroups: [scheduling.run.ai], resources: [queues], verbs: [patch]}
  {{- end }}
  # What gangs and claims are read from. Berth watches a kind only once a pod depends on it.
  {{- range $group, $resources := dict
    "apps" "deployments, replicasets, statefulsets"
    "argoproj.io" "workflows"
    "batch" "cronjobs, jobs"
    "jobset.x-k8s.io" "jobsets"
    "kai.scheduler" "topologies"
    "kubeflow.org" "jaxjobs, mpijobs, notebooks, pytorchjobs, tfjobs, xgboostjobs"
    "kueue.x-k8s.io" "topologies"
    "leaderworkerset.x-k8s.io" "leaderworkersets"
    "ray.io" "rayclusters, rayjobs, rayservices"
    "resource.k8s.io" "deviceclasses, resourceclaims, resourceclaimtemplates"
    "scheduling.k8s.io" "podgroups, priorityclasses, workloads"
    "scheduling.run.ai" "podgroups"
    "scheduling.sigs.k8s.io" "podgroups"
    "scheduling.volcano.sh" "podgroups"
    "scheduling.x-k8s.io" "podgroups"
    "serving.knative.dev" "configurations, revisions, services"
    "sparkoperator.k8s.io" "sparkapplications"
    "trainer.kubeflow.org" "trainjobs"
  }}
  - {apiGroups: [{{ $group }}], resources: [{{ $resources }}], verbs: [list, watch]}
  {{- end }}
  {{- range .Values.config.workloadKinds }}
  - {apiGroups: [{{ .group | quote }}], resources: [{{ print (lower .kind) "s" | quote }}], verbs: [list, watch]}
  {{- end }}
  {{- range .Values.extraRules }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ first .Values.config.schedulerNames | quote }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-holders
  namespace: {{ include "berth.holderNamespace" . }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
{{- range list
  (dict "kind" "ClusterRole" "role" $name "as" $name)
  (dict "kind" "ClusterRole" "role" "system:kube-scheduler" "as" (print $name "-kube-scheduler"))
  (dict "kind" "ClusterRole" "role" "system:volume-scheduler" "as" (print $name "-volume-scheduler"))
  (dict "kind" "Role" "role" $name "as" $name "in" .Release.Namespace)
  (dict "kind" "Role" "role" (print $name "-holders") "as" (print $name "-holders") "in" (include "berth.holderNamespace" .))
  (dict "kind" "Role" "role" "extension-apiserver-authentication-reader" "as" (print $name "-authentication-reader") "in" "kube-system")
}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .as }}
  {{- with .in }}
  namespace: {{ . }}
  {{- end }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .role | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
