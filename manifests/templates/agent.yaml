{{- if .Values.agent.enabled }}
{{- $name := print (include "berth.name" .) "-agent" }}
{{- $hami := .Values.agent.hamiCoreBase | default "" }}
{{- $hamiMount := $hami }}
{{- /* Bottlerocket has no /usr/local, and cannot make it. On OpenShift it is a link out of /usr. */}}
{{- if and (eq $hami "/usr/local") (not (include "berth.openshift" .)) }}
{{- $hamiMount = "/usr" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels: &selector
      app.kubernetes.io/name: berth-agent
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  template:
    metadata:
      labels: *selector
      {{- if .Values.agent.nri }}
      annotations:
        nvidia.cdi.k8s.io/container.agent: management.nvidia.com/gpu=all
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: system-node-critical
      {{- if and .Values.agent.runtimeClassName (not .Values.agent.nri) }}
      runtimeClassName: {{ quote .Values.agent.runtimeClassName }}
      {{- end }}
      hostPID: {{ .Values.agent.hostPID }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.agent.nodeSelector }}
      affinity:
        nodeAffinity:
          # The GPU Operator changes this label to stop NVML's clients. Older ones do not set it.
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: nvidia.com/gpu.deploy.client, operator: In, values: ["true"]}]
              - matchExpressions: [{key: nvidia.com/gpu.deploy.client, operator: DoesNotExist}]
      tolerations: {{ toJson .Values.agent.tolerations }}
      securityContext:
        # kubelet's socket belongs to root.
        runAsUser: {{ .Values.agent.runAsUser | int }}
        runAsGroup: 0
        {{- include "berth.agentSecurity" . | nindent 8 }}
      containers:
        - name: agent
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [agent]
          # Variables, and not flags, so that `berth agent --once` in this container has them too.
          env:
            - {name: BERTH_POD_RESOURCES, value: /kubelet/pod-resources/kubelet.sock}
            {{- with .Values.agent.kubeletConfig }}
            - {name: BERTH_KUBELET_CONFIG, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.agent.kubeletConfigDir }}
            - {name: BERTH_KUBELET_CONFIG_DIR, value: {{ quote . }}}
            {{- end }}
            {{- if $hami }}
            - name: BERTH_HAMI_CORE_DIR
              value: {{ print "/host/hami" (trimPrefix $hamiMount $hami) "/vgpu" | quote }}
            {{- end }}
            {{- if .Values.agent.nri }}
            - {name: BERTH_NRI, value: "true"}
            {{- end }}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # NVIDIA's runtime adds NVML and nvidia-smi. No GPU is taken from kubelet's pool.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          resources: {{ toJson .Values.agent.resources }}
          securityContext: {{- include "berth.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: pod-resources, mountPath: /kubelet/pod-resources, readOnly: true}
            - {name: cdi, mountPath: /var/run/cdi, readOnly: true}
            # At the host's own paths, which the agent compares with kubelet's flags.
            {{- with .Values.agent.kubeletConfig }}
            - {name: kubelet-config, mountPath: {{ quote . }}, readOnly: true}
            {{- end }}
            {{- with .Values.agent.kubeletConfigDir }}
            - {name: kubelet-config-dir, mountPath: {{ quote . }}, readOnly: true}
            {{- end }}
            {{- if $hami }}
            - {name: hami, mountPath: /host/hami, readOnly: true}
            {{- end }}
      volumes:
        # The folder, as kubelet replaces the socket when it restarts.
        - name: pod-resources
          hostPath: {path: {{ quote .Values.agent.podResources }}, type: Directory}
        - name: cdi
          hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
        {{- with .Values.agent.kubeletConfig }}
        - name: kubelet-config
          hostPath: {path: {{ quote . }}, type: FileOrCreate}
        {{- end }}
        {{- with .Values.agent.kubeletConfigDir }}
        # Never created: an empty folder at a wrong path would read as "no drop-ins".
        - name: kubelet-config-dir
          hostPath: {path: {{ quote . }}, type: Directory}
        {{- end }}
        {{- with $hamiMount }}
        - name: hami
          hostPath: {path: {{ quote . }}}
        {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
---
# RBAC cannot narrow a patch, so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: by-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    - {name: own, expression: "['berth.dev/devices', 'berth.dev/gpu-topology']"}
    - {name: new, expression: "object.metadata.?annotations.orValue({})"}
    - {name: old, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
    - message: the agent may write only to the node that it runs on
      expression: >-
        object.metadata.name in
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    - message: the agent may write only its two annotations
      expression: >-
        object.?spec == oldObject.?spec
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && variables.new.all(k, k in variables.own || variables.new[?k] == variables.old[?k])
        && variables.old.all(k, k in variables.own || k in variables.new)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
