"""Train many small networks at once on a CPU, one in each lane of its vector registers.

A small layer cannot fill a vector unit, but sixteen seeds of it can, with no shuffling between lanes.
"""
