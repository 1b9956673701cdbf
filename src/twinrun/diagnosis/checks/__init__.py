"""What can be read straight from the records of two runs: counts, the order of rows, generators and settings.

Each check takes a Pair and yields Facts. `verdict.CHECKS` lists them.
"""
