"""What can be read straight from the records of two runs: counts, rows, random streams, modes and settings.

Each check takes a Pair and yields Facts. `verdict.CHECKS` lists them.
"""
