"""Kubernetes objects as typed JSON, and pure functions of them."""
