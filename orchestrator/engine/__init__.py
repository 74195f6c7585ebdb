"""Runs one pass per key at a time, on Celery, with Redis as the truth. Knows no Kubernetes."""
