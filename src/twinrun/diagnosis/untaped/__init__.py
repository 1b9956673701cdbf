"""What the records suggest about values, for two runs of which there are no tapes, as when one is a saved trace.

These rules rest on the recorder's guess at which tensors are the batch and the weights. Where tapes can be had, they
are not run. Each takes a Pair and yields Facts. `verdict.WITHOUT_TAPES` lists them.
"""
