# Every server reports the same totals, hence `max`. A counter appears with its first count, hence `unless`.
groups:
  - name: orchestrator
    rules:
      - alert: OrchestratorDown
        expr: absent(orchestrator_workers)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No server gives metrics. The servers or Redis are down.
      - alert: OrchestratorNoWorkers
        expr: max by (controller) (orchestrator_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker serves {{ $labels.controller }}, so nothing advances, times out or rolls back.
      - alert: OrchestratorNoWatcher
        expr: max by (controller) (orchestrator_watcher_synced) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No watcher is synced for {{ $labels.controller }}, so changes in the cluster go unnoticed.
      - alert: OrchestratorFallingBehind
        expr: max by (controller) (orchestrator_lag_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Work of {{ $labels.controller }} waits over 30 s for a worker. Add workers.
      - alert: OrchestratorPassesFailing
        expr: |
          sum by (controller) (max by (controller, step, outcome) (rate(orchestrator_passes_total{outcome="retry"}[5m])))
            / sum by (controller) (max by (controller, step, outcome) (rate(orchestrator_passes_total[5m]))) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most passes of {{ $labels.controller }} fail. The workers' logs say why.
      - alert: OrchestratorCommandFailed
        expr: |
          max by (reason) (
            increase(orchestrator_disruption_commands_total{phase="Failed"}[15m]) > 0
            or (orchestrator_disruption_commands_total{phase="Failed"}
              unless on (reason, method) last_over_time(orchestrator_disruption_commands_total{phase="Failed"}[1d] offset 15m))
          )
        labels: {severity: warning}
        annotations:
          summary: A command failed with {{ $labels.reason }}.
      - alert: OrchestratorCommandOld
        expr: max(orchestrator_disruption_oldest_command_seconds) > 7200
        labels: {severity: warning}
        annotations:
          summary: A command has been open for over two hours. `orchestrator list --open` shows it.
      - alert: OrchestratorWorkSetAside
        expr: max by (controller) (orchestrator_set_aside) > 0
        labels: {severity: warning}
        annotations:
          summary: A message or record of {{ $labels.controller }} cannot be read. `orchestrator doctor` names it.
      - alert: OrchestratorRolloutFailed
        expr: |
          max by (reason) (
            increase(orchestrator_rollouts_finished_total{phase="Failed"}[15m]) > 0
            or (orchestrator_rollouts_finished_total{phase="Failed"}
              unless on (reason) last_over_time(orchestrator_rollouts_finished_total{phase="Failed"}[1d] offset 15m))
          )
        labels: {severity: warning}
        annotations:
          summary: A rollout failed with {{ $labels.reason }}. `orchestrator rollout list` shows which.
      - alert: OrchestratorRolloutStuck
        # A rollout that is paused, soaking or outside its window is meant to stand still.
        expr: max by (rollout) (orchestrator_rollout_seconds_without_progress{hold=~"|Gates"}) > 7200
        labels: {severity: warning}
        annotations:
          summary: Rollout {{ $labels.rollout }} has got no further for two hours. `orchestrator status` says why.
      - alert: OrchestratorGateFailed
        expr: |
          max by (gate) (
            increase(orchestrator_gates_total{state="Failed"}[15m]) > 0
            or (orchestrator_gates_total{state="Failed"}
              unless on (gate, at) last_over_time(orchestrator_gates_total{state="Failed"}[1d] offset 15m))
          )
        labels: {severity: warning}
        annotations:
          summary: Gate {{ $labels.gate }} has failed.
      - alert: OrchestratorApprovalWaiting
        expr: max(orchestrator_oldest_approval_seconds) > 1800
        labels: {severity: info}
        annotations:
          summary: An approval has been awaited for over half an hour. `orchestrator status` shows it.
      - alert: OrchestratorPolicyHalted
        expr: max by (policy, reason) (orchestrator_policy_matching_nodes{phase="Halted"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: NodePolicy {{ $labels.policy }} has halted with {{ $labels.reason }}, and starts no rollout.
      - alert: OrchestratorStillFrozen
        expr: max(orchestrator_frozen) == 1
        for: 12h
        labels: {severity: info}
        annotations:
          summary: The freeze has lasted twelve hours, and no node is being repaired. `orchestrator unfreeze` ends it.
