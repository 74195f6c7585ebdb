"""Cluster API in the sandbox: a stand-in for its core controllers, or the real ones, over simulated machines."""
