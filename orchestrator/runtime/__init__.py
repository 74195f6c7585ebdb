"""What every controller stands on. `contract.py` is where a controller begins."""
