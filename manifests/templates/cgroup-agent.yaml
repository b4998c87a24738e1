{{- if .Values.cgroupAgent.enabled }}
{{- $name := print (include "berth.name" .) "-cgroups" }}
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
      app.kubernetes.io/name: berth-cgroups
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  template:
    metadata:
      labels: *selector
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: system-node-critical
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.cgroupAgent.nodeSelector }}
      tolerations: {{ toJson .Values.cgroupAgent.tolerations }}
      securityContext:
        # The cgroup files belong to root, which needs no capability to write them.
        runAsUser: 0
        {{- include "berth.agentSecurity" . | nindent 8 }}
      containers:
        - name: agent
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [agent, --no-devices, --cgroup-root=/cgroup]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources: {{ toJson .Values.cgroupAgent.resources }}
          securityContext: {{- include "berth.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: cgroup, mountPath: /cgroup}
      volumes:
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
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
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
