# A static pod has no service account, so the user berth gets two of the chart's roles, and may
# read the default scheduler's Lease, and keep the run times that it learns.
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
    resourceNames: [default-scheduler-run-times]
    verbs: [get, patch]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: default-scheduler-run-times, namespace: kube-system}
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
