"""The work of each type of WorkflowNode."""
