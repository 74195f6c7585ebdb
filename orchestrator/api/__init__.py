"""Models of commands and their status. Imports nothing else of ours."""
