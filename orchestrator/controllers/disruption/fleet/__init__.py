"""Every node at a glance, read from Redis alone."""
