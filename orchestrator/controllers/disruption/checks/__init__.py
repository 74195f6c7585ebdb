"""What can hold a command back. `preflight.py` runs all of them."""
