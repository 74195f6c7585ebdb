"""Who may do what, and the admission policies by which the API server enforces it."""
