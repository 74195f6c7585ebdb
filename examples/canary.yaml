# Replace one node, watch the shop's alerts for half an hour, and only then go on.
apiVersion: orchestrator.dev/v1alpha1
kind: Gate
metadata: {name: no-alerts}
spec:
  at: beforeCommit
  timeout: 10m
  prometheus:
    url: http://prometheus.monitoring.svc:9090
    query: ALERTS{alertstate="firing", team="shop"}
    passIf: empty
---
apiVersion: orchestrator.dev/v1alpha1
kind: NodeRollout
metadata: {name: new-image}
spec:
  nodePool: default
  canary: 1
  soak: 30m
  maxParallel: 3
  gates: [no-alerts]
