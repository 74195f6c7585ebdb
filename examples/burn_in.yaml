# Test each new node of the pool `gpu` before any workload can land on it.
apiVersion: orchestrator.dev/v1alpha1
kind: Gate
metadata: {name: burn-in}
spec:
  at: onNewNode
  timeout: 30m
  selector:
    matchLabels: {karpenter.sh/nodepool: gpu}
  job:
    template:
      spec:
        containers:
          - name: test
            image: busybox:1.37
            # Your own test goes here, with a request for the GPUs. It finds the node's name in GATE_NODE.
            command: [sh, -c, "echo testing; sleep 1; exit 0"]
