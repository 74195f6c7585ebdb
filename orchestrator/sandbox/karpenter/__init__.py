"""A stand-in for Karpenter. `stand_in.py` puts its parts together."""
