"""`orchestrator demo`."""
