"""The one loop that moves pods, by the same rules on every provider.

survey      Reads the cluster into values: each pod that is to leave, and how its workload stands.
loop        Decides what to do next: `batches` begins moves, `following` sees them through, and `retreat` undoes one.
requests    Carries those decisions out.
guide       Steers the successors of a rollout's pods.
surge       Says of one pod whether it can be doubled.
"""
