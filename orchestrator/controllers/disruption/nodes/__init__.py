"""Reading nodes, marking them, and judging whether they are ready."""
