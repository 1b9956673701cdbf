"""What runs inside a process that blame or `--rev` starts in a scratch copy. It needs only the standard library.

The scratch copy is a mirror of the whole file system: the project is copied to its own absolute path below the mirror's
top, and everything around it is a link to the real thing. Reading needs no more than that. The sandbox adds three
things:

- Copy on write (`mirror.py`). Before a write passes through one of those links, the link gives way to a copy.
- Redirection (`redirects.py`). File functions and imports that are given an absolute path use the mirror's.
- A log of the lines, modules and files that the process uses (`usage.py`), for the first run of each side.
"""
