"""What a controller's admission webhook needs."""
