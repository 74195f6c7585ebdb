"""Rollouts: many nodes, retired a few at a time by one command each."""
