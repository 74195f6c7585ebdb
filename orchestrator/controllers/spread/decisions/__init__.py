"""Which subset a pod belongs to, and what that means for it. Pure decisions."""
