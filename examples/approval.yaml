# A person must agree before any node of the pool `databases` is drained.
apiVersion: orchestrator.dev/v1alpha1
kind: Gate
metadata: {name: dba}
spec:
  at: beforeCommit
  timeout: 8h
  selector:
    matchLabels: {karpenter.sh/nodepool: databases}
  approval: {}
