"""Run a program so that it sees its own writes, and no file of the user's changes.

A *supervisor* is the parent of the run. A seccomp filter makes the kernel stop every process of the run at each system
call that names a path, and the supervisor, by ptrace, points the call at the right file: the user's own if the run has
not written it, and else the run's copy in its *layer*. The kernel then makes the call as usual, whichever language or
library asks. None of this needs root or a namespace.

Three things hold:

1. Only the layer is written. Every path that the supervisor writes to, or lets a process write to, comes from `Layer`.
   Landlock, where the kernel has it, refuses any other write, by the supervisor too.
2. No call escapes. If the supervisor dies, the kernel kills the run. Ways to reach a file that it does not follow, such
   as io_uring, fail as they do on a kernel that lacks them.
3. A file has one name. `Resolver` follows links as the run sees them, so all spellings of a path meet in the layer.

This guards against accidents. It is no defence against a program that is written to get out.

| Module | Job |
| --- | --- |
| `policy` | What the launcher tells the supervisor, and what it hears back |
| `calls`, `seccomp` | Which system calls are stopped, and what their arguments mean |
| `entry`, `confinement` | Starting the run |
| `tracer`, `waiting`, `registers` | Stopping it at a call, and changing that call |
| `layer`, `resolver` | Which real file a path means |
| `files`, `listings`, `sockets` | The answer to each kind of call |

All but `seccomp`, which the launcher runs, needs only the standard library. Paths are strings, as this code runs at
every `open` and `stat`.
"""
