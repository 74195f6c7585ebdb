"""Sources of machines that users bring: over HTTP, or as a Python entry point."""
