"""How `orchestrator describe` draws each kind."""
