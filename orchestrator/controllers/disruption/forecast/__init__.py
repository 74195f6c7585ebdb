"""How long retiring some nodes will take, what it will cost, and in which order it is quickest.

loads       Reads what each node has to move.
timings     Reads how long each step takes in this cluster.
schedule    Plays the whole out. Pure decisions.
outlook     Puts the three together.
"""
