"""Talking to Kubernetes. Knows no controller."""
