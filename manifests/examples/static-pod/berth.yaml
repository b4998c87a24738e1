# Berth beside the default scheduler. Copy this to /etc/kubernetes/manifests on each control-plane
# node. docs/operations/install.md has the other steps.
apiVersion: v1
kind: Pod
metadata:
  name: berth
  namespace: kube-system
  labels: {app.kubernetes.io/name: berth}
spec:
  # For the loopback and the host name of kube-scheduler's own static pod.
  hostNetwork: true
  priorityClassName: system-node-critical
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: berth
      image: registry.example.com/berth:0.1.0
      args:
        - serve
        - --config=/etc/berth/berth.yaml
        - --kubeconfig=/etc/berth/kubeconfig
        - --follow-lease=kube-system/kube-scheduler
      startupProbe:
        httpGet: {host: 127.0.0.1, port: 8888, path: /healthz}
        periodSeconds: 3
        failureThreshold: 100
      livenessProbe:
        httpGet: {host: 127.0.0.1, port: 8888, path: /healthz}
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {host: 127.0.0.1, port: 8888, path: /readyz}
        timeoutSeconds: 5
      resources:
        requests: {cpu: 500m, memory: 512Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: config, mountPath: /etc/berth, readOnly: true}
        - {name: scratch, mountPath: /tmp}
  volumes:
    - name: config
      hostPath: {path: /etc/kubernetes/berth, type: Directory}
    - name: scratch
      emptyDir: {}
