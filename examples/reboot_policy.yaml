# Reboot, one at a time, each node that has the annotation. It is removed after the reboot.
apiVersion: orchestrator.dev/v1alpha1
kind: NodePolicy
metadata: {name: reboots}
spec:
  selector: kubernetes.io/os=linux,!node-role.kubernetes.io/control-plane
  when: {annotation: example.com/reboot-required}
  maxPerDay: 50
  rollout:
    action: reboot
    command: {timeout: 15m}
