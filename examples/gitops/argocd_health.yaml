# Health rules for Argo CD. Merge them into its settings:
#   kubectl -n argocd patch configmap argocd-cm --patch-file examples/gitops/argocd_health.yaml
data:
  resource.customizations.health.orchestrator.dev_NodeRollout: |
    local status = obj.status or {}
    local ended = {Succeeded = "Healthy", Failed = "Degraded", Cancelled = "Degraded", Refused = "Degraded"}
    local health = ended[status.phase or ""]
    if not health and status.observedGeneration == obj.metadata.generation then
      if status.phase == "Paused" or status.hold == "Frozen" or status.hold == "WindowClosed" then
        health = "Suspended"
      end
    end
    return {status = health or "Progressing", message = status.message or "waiting for a worker"}
  resource.customizations.health.orchestrator.dev_Disruption: |
    local status = obj.status or {}
    local ended = {Succeeded = "Healthy", Failed = "Degraded", Cancelled = "Degraded", Refused = "Degraded"}
    local health = ended[status.phase or ""] or (status.frozenAt and "Suspended")
    return {status = health or "Progressing", message = status.message or "waiting for a worker"}
  resource.customizations.health.orchestrator.dev_NodePolicy: |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "waiting for a worker"}
    end
    return {status = status.phase == "Halted" and "Degraded" or "Healthy", message = status.message or ""}
