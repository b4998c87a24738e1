{{- $prometheus := .Values.prometheus }}
{{- if and (not $prometheus.url) (or $prometheus.tokenSecret $prometheus.caSecret ((.Values.config.telemetry).gpuHealth).enabled) }}
{{- fail "set prometheus.url: GPU health, a token and a CA all need it" }}
{{- end }}
{{- $acts := include "berth.acts" . }}
{{- $admits := include "berth.admits" . }}
{{- $ports := list 10259 (int .Values.port) }}
{{- range pick .Values "status" "webhook" }}
{{- if .enabled }}{{ $ports = append $ports (int .port) }}{{ end }}
{{- end }}
{{- if ne (len $ports) (len (uniq $ports)) }}
{{- fail "port, status.port, webhook.port and kube-scheduler's 10259 must all differ" }}
{{- end }}
{{- $name := include "berth.name" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  replicas: {{ include "berth.replicas" . }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "berth.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include (print $.Template.BasePath "/configmap.yaml") . | sha256sum }}
        {{- if include "berth.openshift" . }}
        # It assigns the user. The account may use nonroot-v2 too, but that is for holders.
        openshift.io/required-scc: restricted-v2
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: {{ include "berth.priorityClass" . | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
            - weight: 100
              podAffinityTerm:
                topologyKey: {{ . }}
                labelSelector:
                  matchLabels: {{- include "berth.selector" $ | nindent 20 }}
            {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- if not (include "berth.openshift" .) }}
        runAsUser: 65532
        runAsGroup: 65532
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: berth
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/berth/berth.yaml
            - --port={{ .Values.port }}
          {{- if $acts }}
            - --follow-lease={{ .Release.Namespace }}/{{ first .Values.config.schedulerNames }}
          {{- else }}
            # Also here, as this pod may read the settings of the release that replaces it.
            - --shadow
          {{- end }}
          {{- with $prometheus.url }}
            - {{ print "--prometheus-url=" . | quote }}
          {{- end }}
          {{- if $prometheus.tokenSecret }}
            - --prometheus-token-file=/etc/prometheus-token/token
          {{- end }}
          {{- if $prometheus.caSecret }}
            - --prometheus-ca=/etc/prometheus-ca/ca.crt
          {{- end }}
          {{- if include "berth.enrols" . }}
            - --webhook-certs=/tmp/webhook
            - --webhook-secret={{ .Release.Namespace }}/{{ $name }}-webhook-tls
            - --webhook-name=zz-{{ $name }}
          {{- else if $admits }}
            - --webhook-certs=/etc/webhook
          {{- end }}
          {{- if $admits }}
            - --webhook-host=$(POD_IP)
            - --webhook-port={{ .Values.webhook.port }}
          {{- end }}
          {{- if .Values.status.enabled }}
            - --status-host=$(POD_IP)
            - --status-port={{ .Values.status.port }}
            - --status-service={{ .Release.Namespace }}/{{ $name }}-status
          {{- end }}
          ports:
          {{- if .Values.status.enabled }}
            - {name: status, containerPort: {{ .Values.status.port }}}
          {{- end }}
          {{- if $admits }}
            - {name: webhook, containerPort: {{ .Values.webhook.port }}}
          {{- end }}
          env:
            # numba needs a folder that it can write, and the root file system is read-only.
            - {name: NUMBA_CACHE_DIR, value: /tmp/kernels}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          startupProbe: {{- include "berth.probe" (dict "port" .Values.port "path" "/healthz") | nindent 12 }}
            periodSeconds: 3
            failureThreshold: 100
          livenessProbe: {{- include "berth.probe" (dict "port" .Values.port "path" "/healthz") | nindent 12 }}
            periodSeconds: 20
          readinessProbe: {{- include "berth.probe" (dict "port" .Values.port "path" "/readyz") | nindent 12 }}
          resources: {{ toJson .Values.resources }}
          securityContext: {{- include "berth.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/berth, readOnly: true}
            - {name: scratch, mountPath: /tmp}
            {{- range $name, $secret := dict "token" $prometheus.tokenSecret "ca" $prometheus.caSecret }}
            {{- if $secret }}
            - {name: prometheus-{{ $name }}, mountPath: /etc/prometheus-{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- if and $admits .Values.webhook.secret }}
            - {name: webhook, mountPath: /etc/webhook, readOnly: true}
            {{- end }}
        {{- if $acts }}
        - name: kube-scheduler
          image: "{{ .Values.scheduler.image.repository }}:{{ include "berth.schedulerTag" . }}"
          command:
            - kube-scheduler
            - --config=/etc/berth/scheduler.yaml
            - --v={{ .Values.scheduler.verbosity }}
            {{- range $gate, $on := .Values.scheduler.featureGates }}
            - --feature-gates={{ $gate }}={{ $on }}
            {{- end }}
            {{- range .Values.scheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if .Values.status.enabled }}
          # These two ask Berth. A kube-scheduler whose Berth stays down must give up the Lease.
          startupProbe:
            httpGet: {port: {{ .Values.status.port }}, path: /healthz}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {port: {{ .Values.status.port }}, path: /healthz}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 4
          {{- else }}
          livenessProbe:
            httpGet: {scheme: HTTPS, port: 10259, path: /livez}
            initialDelaySeconds: 15
          {{- end }}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: 10259, path: /readyz}
          resources: {{ toJson .Values.scheduler.resources }}
          securityContext: {{- include "berth.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/berth, readOnly: true}
        {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: scratch
          emptyDir: {}
        {{- range $name, $secret := dict "token" $prometheus.tokenSecret "ca" $prometheus.caSecret }}
        {{- if $secret }}
        - name: prometheus-{{ $name }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
        {{- end }}
        {{- if and $admits .Values.webhook.secret }}
        - name: webhook
          secret: {secretName: {{ quote .Values.webhook.secret }}}
        {{- end }}
