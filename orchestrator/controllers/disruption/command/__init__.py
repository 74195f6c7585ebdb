"""The life of a command. `plan.py` lists its stages, and `runner.py` runs them."""
