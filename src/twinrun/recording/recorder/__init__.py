"""What runs inside the user's processes. It needs nothing but Python, torch and NumPy.

There are two tiers. The boundary tier sees every step from outside the model: batch, loss, gradients, weights and
generators. The operation tier also follows the model's own operations, on the steps that `snapshots.Schedule` picks.
"""
