"""What `orchestrator install` puts in a cluster."""
