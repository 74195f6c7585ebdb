# Each night: a checkpoint, new nodes for those older than 14 days, a validation, and one message however it ends.
apiVersion: orchestrator.dev/v1alpha1
kind: Gate
metadata: {name: checkpoint}
spec:
  at: beforeRollout
  timeout: 30m
  job:
    template:
      spec:
        containers:
          - {name: main, image: "busybox:1.37", command: [sh, -c, "echo saving; sleep 1"]}
---
apiVersion: orchestrator.dev/v1alpha1
kind: Gate
metadata: {name: validation}
spec:
  at: afterRollout
  timeout: 15m
  job:
    template:
      spec:
        containers:
          - {name: main, image: "busybox:1.37", command: [sh, -c, "echo checking; sleep 1"]}
---
apiVersion: orchestrator.dev/v1alpha1
kind: Notifier
metadata: {name: nightly}
spec:
  policy: nightly
  events: [ended]
  apprise: {name: chat, key: urls} # a Secret in the orchestrator's namespace
---
apiVersion: orchestrator.dev/v1alpha1
kind: NodePolicy
metadata: {name: nightly}
spec:
  selector: karpenter.sh/nodepool=default
  when: {olderThan: 14d}
  schedule: "0 2 * * *"
  timeZone: Europe/Berlin
  maxPerDay: 20
  rollout:
    maxParallel: 2
    gates: [checkpoint, validation]
    window: {schedule: "0 2 * * *", duration: 3h, timeZone: Europe/Berlin}
