"""Requests to the API server: credentials, errors and watches."""
