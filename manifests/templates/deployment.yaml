{{- $prometheus := .Values.prometheus | default dict }}
{{- if and (not $prometheus.url) (or $prometheus.tokenSecret $prometheus.caSecret ((.Values.config.telemetry).gpuHealth).enabled) }}
{{- fail "set prometheus.url: GPU health, a token and a CA all need it" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  # Berth has no election, so two must not run side by side, even during an upgrade.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "berth.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include (print $.Template.BasePath "/configmap.yaml") . | sha256sum }}
    spec:
      serviceAccountName: {{ include "berth.name" . }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: berth
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/berth/berth.yaml
            - --port={{ .Values.port }}
          {{- with $prometheus.url }}
            - {{ print "--prometheus-url=" . | quote }}
          {{- end }}
          {{- if $prometheus.tokenSecret }}
            - --prometheus-token-file=/etc/prometheus-token/token
          {{- end }}
          {{- if $prometheus.caSecret }}
            - --prometheus-ca=/etc/prometheus-ca/ca.crt
          {{- end }}
          {{- if (.Values.webhook).enabled }}
            - --webhook-certs=/etc/webhook
            - --webhook-host=$(POD_IP)
            - --webhook-port={{ .Values.webhook.port }}
          {{- end }}
          {{- if (.Values.status).enabled }}
            - --status-host=$(POD_IP)
            - --status-port={{ .Values.status.port }}
          {{- end }}
          ports:
          {{- range $name, $server := pick .Values "status" "webhook" }}
          {{- if $server.enabled }}
            - {name: {{ $name }}, containerPort: {{ $server.port }}}
          {{- end }}
          {{- end }}
          env:
            # numba needs a folder that it can write, and the root file system is read-only.
            - {name: NUMBA_CACHE_DIR, value: /tmp/kernels}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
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
            {{- if (.Values.webhook).enabled }}
            - {name: webhook, mountPath: /etc/webhook, readOnly: true}
            {{- end }}
        - name: kube-scheduler
          image: "{{ .Values.scheduler.image.repository }}:{{ include "berth.schedulerTag" . }}"
          command: [kube-scheduler, --config=/etc/berth/scheduler.yaml, "--v={{ .Values.scheduler.verbosity }}"]
          livenessProbe:
            httpGet: {scheme: HTTPS, port: 10259, path: /livez}
            initialDelaySeconds: 15
          readinessProbe:
            httpGet: {scheme: HTTPS, port: 10259, path: /readyz}
          resources: {{ toJson .Values.scheduler.resources }}
          securityContext: {{- include "berth.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/berth, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ include "berth.name" . }}}
        - name: scratch
          emptyDir: {}
        {{- range $name, $secret := dict "token" $prometheus.tokenSecret "ca" $prometheus.caSecret }}
        {{- if $secret }}
        - name: prometheus-{{ $name }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
        {{- end }}
        {{- if (.Values.webhook).enabled }}
        - name: webhook
          secret: {secretName: {{ include "berth.name" . }}-webhook}
        {{- end }}
