# kubectl apply -f examples/rollout.yaml
apiVersion: orchestrator.dev/v1alpha1
kind: NodeRollout
metadata:
  name: patch-default
spec:
  nodePool: default
  maxParallel: 2
  settle: 2s
  command:
    expect: {kernelVersion: "6.*"}
