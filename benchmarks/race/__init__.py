"""A race to replace every node of a fleet, between the orchestrator and the tools that do it today."""
