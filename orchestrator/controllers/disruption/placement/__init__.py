"""Whether each pod that a command displaces will have a node, and moving the pods there."""
