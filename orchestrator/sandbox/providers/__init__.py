"""Simulated sources of machines, one for each provider but Karpenter. `base.py` says what each offers."""
