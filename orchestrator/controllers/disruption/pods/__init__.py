"""What a pod is to a command: its workload, its needs, its marks, and what would be lost with it."""
