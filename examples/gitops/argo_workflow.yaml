# An Argo Workflow with one step, which replaces a pool's nodes and ends as the rollout does.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {generateName: rotate-, namespace: argo}
spec:
  entrypoint: rotate
  # From argo_workflow_rights.yaml.
  serviceAccountName: rotator
  templates:
    - name: rotate
      resource:
        # With `apply` and a fixed name, a step that is run again follows the same rollout.
        action: apply
        successCondition: status.phase == Succeeded
        failureCondition: status.phase in (Failed, Cancelled, Refused)
        manifest: |
          apiVersion: orchestrator.dev/v1alpha1
          kind: NodeRollout
          metadata: {name: "{{workflow.name}}"}
          spec: {nodePool: default, maxParallel: 2}
