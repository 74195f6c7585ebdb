# Replace a node on which node-problem-detector has reported a deadlock for five minutes.
apiVersion: orchestrator.dev/v1alpha1
kind: NodePolicy
metadata: {name: repair}
spec:
  selector: karpenter.sh/nodepool=default
  when:
    conditions:
      - {type: KernelDeadlock, status: "True", for: 5m}
  maxPerDay: 5
  rollout: {maxParallel: 2}
