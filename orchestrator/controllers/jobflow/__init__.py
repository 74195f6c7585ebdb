"""DAGs of jobs made from templates: a replacement for Volcano's JobFlow and JobTemplate controllers."""
