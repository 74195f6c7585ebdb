"""Three programs that do one job: write one status field into each new Widget."""
