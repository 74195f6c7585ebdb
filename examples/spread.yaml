# The first two pods run on on-demand nodes, the next four on spot, and any more wherever there is room.
# A pod that cannot be scheduled for 20 s moves on to the next subset.
apiVersion: apps.kruise.io/v1alpha1
kind: WorkloadSpread
metadata:
  name: shop
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: shop}
  scheduleStrategy:
    type: Adaptive
    adaptive: {rescheduleCriticalSeconds: 20}
  subsets:
    - name: on-demand
      maxReplicas: 2
      requiredNodeSelectorTerm:
        matchExpressions: [{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]
    - name: spot
      maxReplicas: 4
      requiredNodeSelectorTerm:
        matchExpressions: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]
      patch:
        metadata:
          labels: {interruptible: "true"}
    - name: anywhere
