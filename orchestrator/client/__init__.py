"""One client, over Redis, HTTP or a kubeconfig."""
