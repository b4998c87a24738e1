# A static pod has no service account, so the user berth gets two of the chart's roles, and may
# read the default scheduler's Lease, and keep its records of run times, evictions and usage.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-static-lease, namespace: kube-system}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kube-scheduler]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - default-scheduler-run-times
      - default-scheduler-evictions
      - default-scheduler-usage
      - default-scheduler-usage-0
      - default-scheduler-usage-1
      - default-scheduler-usage-2
      - default-scheduler-usage-3
      - default-scheduler-usage-4
      - default-scheduler-usage-5
      - default-scheduler-usage-6
      - default-scheduler-usage-7
      - default-scheduler-usage-8
      - default-scheduler-usage-9
      - default-scheduler-usage-10
      - default-scheduler-usage-11
      - default-scheduler-usage-12
      - default-scheduler-usage-13
    verbs: [get, patch]
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-run-times, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-evictions, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-usage, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-usage-0, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-usage-1, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-usage-2, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-usage-3, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-usage-4, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-usage-5, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-usage-6, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-usage-7, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-usage-8, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-usage-9, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-usage-10, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-usage-11, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-usage-12, namespace: kube-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: default-scheduler-usage-13, namespace: kube-system}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-static-lease, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-static-lease}
subjects: [{kind: User, name: berth}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-static-holders, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-holders}
subjects: [{kind: User, name: berth}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-static}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth}
subjects: [{kind: User, name: berth}]
