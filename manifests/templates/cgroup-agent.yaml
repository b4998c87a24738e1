{{- if include "berth.hasCgroupAgent" . }}
{{- $name := print (include "berth.name" .) "-cgroups" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  updateStrategy:
    # The new agent is ready before the old one goes, so the node keeps lending as it did.
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-cgroups
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth-cgroups
        app.kubernetes.io/instance: {{ quote .Release.Name }}
        berth.dev/throttles-batch: "true"
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: system-node-critical
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.cgroupAgent.nodeSelector }}
      {{- $pools := (.Values.config.colocation).pools | default list }}
      {{- $terms := list }}
      {{- range $pools }}
      {{- $labels := list }}
      {{- range $key, $value := .nodeSelector }}
      {{- $labels = append $labels (dict "key" $key "operator" "In" "values" (list (toString $value))) }}
      {{- end }}
      {{- $terms = append $terms (ternary (dict "matchExpressions" $labels) nil (not (empty $labels))) }}
      {{- end }}
      {{- if and $terms (eq (len $terms) (len (compact $terms))) (not .Values.cgroupAgent.enabled) }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: {{ toJson $terms }}
      {{- end }}
      tolerations: {{ toJson .Values.cgroupAgent.tolerations }}
      securityContext:
        # The cgroup files belong to root, which needs no capability to write them.
        runAsUser: 0
        {{- include "berth.agentSecurity" . | nindent 8 }}
      containers:
        - name: agent
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [agent, --no-devices, --cgroup-root=/cgroup, --ready-file=/run/berth/ready]
          # Berth lends by the cautious rule on a node whose agent is not ready.
          readinessProbe:
            exec: {command: [test, -e, /run/berth/ready]}
            timeoutSeconds: 5
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources: {{ toJson .Values.cgroupAgent.resources }}
          securityContext: {{- include "berth.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: cgroup, mountPath: /cgroup}
            - {name: run, mountPath: /run/berth}
      volumes:
        - {name: run, emptyDir: {medium: Memory}}
        - name: cgroup
          hostPath: {path: {{ quote .Values.cgroupAgent.root }}, type: Directory}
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
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "berth.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
{{- end }}
