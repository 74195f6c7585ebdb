"""The one loop that moves pods, by the same rules on every provider.

survey      Reads the cluster into values: each pod that is to leave, and how its workload stands.
loop        Decides what to do next. `successors` says when a move is over, and `retreat` how a failed one is undone.
requests    Carries those decisions out.
surge, losses and marks say of one pod whether it can be doubled, what would be lost with it, and who has a say in it.
"""
