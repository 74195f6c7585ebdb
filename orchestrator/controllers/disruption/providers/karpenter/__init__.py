"""Karpenter as a provider: a machine is a NodeClaim, and comes from a NodePool."""
