"""python -I -S __main__.py POLICY PROGRAM ARGUMENT...: run a program in the sandbox."""

import os
import signal
import sys


def main(policy_file: str, *line: str) -> None:
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    from twinrun.sandbox.entry import enter, give_up
    from twinrun.sandbox.policy import Policy

    policy = Policy.load(policy_file)
    enter(policy)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the program would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(line[0], line)
    except OSError as error:
        give_up(policy, error)


if __name__ == "__main__":
    main(*sys.argv[1:])
