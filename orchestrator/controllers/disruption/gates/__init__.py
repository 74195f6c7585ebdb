"""Gates: checks that an administrator defines, and that commands and rollouts must pass."""
