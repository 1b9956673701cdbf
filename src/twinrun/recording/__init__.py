"""The record of a run: its format, and how a script is run to get one."""
