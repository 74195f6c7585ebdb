"""Where machines come from. `base.py` has the protocol, and `registry.py` lists the providers."""
