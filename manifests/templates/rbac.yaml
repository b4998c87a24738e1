{{- $acts := include "berth.acts" . }}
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
  - {apiGroups: [""], resources: [namespaces, nodes, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - {apiGroups: [berth.dev, scheduling.run.ai], resources: [queues], verbs: [list, watch]}
  - {apiGroups: [berth.dev], resources: [reservations], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules, resourceslices], verbs: [list, watch]}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch]}
  - {apiGroups: [telemetry.intel.com], resources: [taspolicies], verbs: [list, watch]}
  # Each metric is a subresource of nodes, which no narrower rule can name.
  - {apiGroups: [custom.metrics.k8s.io], resources: ["*"], verbs: [get]}
  {{- if .Values.status.enabled }}
  # To check the status port's callers. A review stores nothing.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- end }}
  {{- if (.Values.config.colocation).enabled }}
  - {apiGroups: [config.koordinator.sh], resources: [clustercolocationprofiles], verbs: [list, watch]}
  - {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [list]}
  {{- end }}
  {{- if $acts }}
  - {apiGroups: [""], resources: [pods, pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  {{- if not .Values.webhook.secret }}
  # To learn whether each Binding of a large gang, or each of many evictions, needs a dry run.
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - mutatingadmissionpolicies
      - mutatingwebhookconfigurations
      - validatingadmissionpolicies
      - validatingwebhookconfigurations
    verbs: [list]
  {{- end }}
  - {apiGroups: [""], resources: [events], verbs: [create, patch, list]}
  - {apiGroups: [berth.dev, scheduling.run.ai], resources: [queues/status], verbs: [patch]}
  - {apiGroups: [berth.dev], resources: [reservations/status], verbs: [patch]}
  - {apiGroups: [telemetry.intel.com], resources: [taspolicies/status], verbs: [patch]}
  # For the phase that lets Volcano's Jobs create their pods. The status is no subresource.
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [patch]}
  # To allocate the devices that Berth chooses. From Kubernetes 1.36 that also takes the binding.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaims/binding, resourceclaims/status]
    verbs: [patch, update]
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceclaims], verbs: [get]}
  # To ask an autoscaler for a gang's nodes.
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [create, delete, list]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [create, delete, list]}
  {{- if include "berth.shares" . }}
  # For the memory limits of shares. memory-limits.yaml confines it to those.
  - {apiGroups: [""], resources: [configmaps], verbs: [create, delete]}
  {{- end }}
  {{- if eq (.Values.config.evictions | default "enabled") "enabled" }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  {{- if (.Values.config.telemetry).trustedNamespaces }}
  # For the labels of deschedule and labeling.
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
  {{- if (.Values.config.colocation).enabled }}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
  {{- if .Values.config.usageHalfLifeSeconds }}
  # KAI's Queue keeps its past usage in an annotation.
  - {apiGroups: [scheduling.run.ai], resources: [queues], verbs: [patch]}
  {{- end }}
  {{- end }}
  {{- if include "berth.enrols" . }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [zz-{{ $name }}]
    verbs: [get, update]
  {{- end }}
  # What gangs and claims are read from. Berth watches a kind only once a pod depends on it.
  {{- range $group, $resources := dict
    "apps" "deployments, replicasets, statefulsets"
    "batch" "cronjobs, jobs"
    "kai.scheduler" "topologies"
    "kueue.x-k8s.io" "topologies"
    "resource.k8s.io" "deviceclasses, resourceclaims, resourceclaimtemplates"
    "scheduling.k8s.io" "podgroups, priorityclasses, workloads"
    "scheduling.run.ai" "podgroups"
    "scheduling.sigs.k8s.io" "podgroups"
    "scheduling.volcano.sh" "podgroups"
    "scheduling.x-k8s.io" "podgroups"
  }}
  - {apiGroups: [{{ $group }}], resources: [{{ $resources }}], verbs: [list, watch]}
  {{- end }}
  {{- range $group, $resources := include "berth.customWorkloads" . | fromYaml }}
  - {apiGroups: [{{ $group }}], resources: {{ toJson $resources }}, verbs: [list, watch]}
  {{- end }}
  {{- range .Values.config.workloadKinds }}
  - {apiGroups: [{{ .group | quote }}], resources: [{{ print (lower .kind) "s" | quote }}], verbs: [list, watch]}
  {{- end }}
  {{- range .Values.extraRules }}
  - {{ toJson . }}
  {{- end }}
{{- $bindings := list (dict "kind" "ClusterRole" "role" $name "as" $name) }}
{{- if $acts }}
{{- $bindings = concat $bindings (list
  (dict "kind" "ClusterRole" "role" "system:kube-scheduler" "as" (print $name "-kube-scheduler"))
  (dict "kind" "ClusterRole" "role" "system:volume-scheduler" "as" (print $name "-volume-scheduler"))
  (dict "kind" "Role" "role" $name "as" $name "in" .Release.Namespace)
  (dict "kind" "Role" "role" "extension-apiserver-authentication-reader" "as" (print $name "-authentication-reader") "in" "kube-system")
) }}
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
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: {{ include "berth.records" . }}
    verbs: [get, patch]
  {{- if include "berth.enrols" . }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-webhook-tls], verbs: [get, update]}
  {{- end }}
{{- end }}
{{- if include "berth.shares" . }}
{{- $holders := print $name "-holders" }}
{{- $bindings = append $bindings (dict "kind" "Role" "role" $holders "as" $holders "in" (include "berth.holderNamespace" .)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $holders }}
  namespace: {{ include "berth.holderNamespace" . }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
{{- end }}
{{- range $bindings }}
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
