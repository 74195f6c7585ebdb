apiVersion: orchestrator.dev/v1alpha1
kind: NodeBudget
metadata:
  name: rack-r1
spec:
  selector:
    matchLabels: {rack: r1}
  nodes: 10%
