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
