"""AWS Auto Scaling groups as a provider, and so EKS managed node groups and kOps instance groups."""
