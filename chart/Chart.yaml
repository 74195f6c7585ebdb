apiVersion: v2
name: orchestrator
description: Retires and replaces Kubernetes nodes safely, on Celery and Redis
version: 0.1.0
appVersion: 0.1.0
# For validating admission policies.
kubeVersion: ">=1.30.0-0"
