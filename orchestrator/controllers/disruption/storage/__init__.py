"""Our objects in the cluster, and the copies of commands in Redis."""
