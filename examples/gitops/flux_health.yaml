# A Flux Kustomization that is Ready once its rollouts and commands have succeeded. It needs Flux 2.5.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: node-rollouts, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./rollouts
  interval: 10m
  prune: true
  wait: true
  # Flux applies no new commit while it waits for health, so a long wait would keep a pause or a revert from the
  # rollout. It waits briefly, and looks again until the work has ended.
  timeout: 30s
  retryInterval: 1m
  healthCheckExprs:
    - apiVersion: orchestrator.dev/v1alpha1
      kind: NodeRollout
      current: status.phase == 'Succeeded'
      failed: status.phase in ['Failed', 'Cancelled', 'Refused']
    - apiVersion: orchestrator.dev/v1alpha1
      kind: Disruption
      current: status.phase == 'Succeeded'
      failed: status.phase in ['Failed', 'Cancelled', 'Refused']
