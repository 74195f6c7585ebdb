"""Commands that retire nodes, their status, and rollouts of them."""
