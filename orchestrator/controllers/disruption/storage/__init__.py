"""Where a command is kept: its record in the cluster, and its copy in Redis."""
