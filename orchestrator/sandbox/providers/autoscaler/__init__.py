"""Groups of machines that only Cluster Autoscaler resizes: a stand-in for it, or the real program."""
