"""What the command line prints: commands, rollouts, and each kind that `describe` knows."""
