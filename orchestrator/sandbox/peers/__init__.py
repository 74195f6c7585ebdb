"""Running other projects' real programs in the sandbox, confined to loopback."""
