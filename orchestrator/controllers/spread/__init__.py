"""Spreading a workload over subsets of nodes: a replacement for OpenKruise's WorkloadSpread."""
