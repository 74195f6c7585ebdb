"""Standing rules that start rollouts of their own."""
