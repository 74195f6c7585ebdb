"""What every controller stands on. Controllers see it only through `orchestrator.sdk`."""
