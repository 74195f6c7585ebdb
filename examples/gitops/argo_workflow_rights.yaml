# The ServiceAccount of argo_workflow.yaml. The two ClusterRoles come from the orchestrator's chart.
apiVersion: v1
kind: ServiceAccount
metadata: {name: rotator, namespace: argo}
---
# Argo's executor reports the result of each step in this way.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: rotator, namespace: argo}
rules:
  - {apiGroups: [argoproj.io], resources: [workflowtaskresults], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: rotator, namespace: argo}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rotator}
subjects: [{kind: ServiceAccount, name: rotator, namespace: argo}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rotator-read}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: orchestrator-read}
subjects: [{kind: ServiceAccount, name: rotator, namespace: argo}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rotator-submit}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: orchestrator-submit}
subjects: [{kind: ServiceAccount, name: rotator, namespace: argo}]
