"""Say why two training runs differ. This runs each script once, and often again for its first updates.

  twinrun diff a.py b.py
  twinrun diff "train.py --lr 0.1" "python -m pkg.train"
  twinrun diff outputs/RUN saved-trace
  twinrun diff train.py --rev main
  twinrun diff train.py "torchrun --nproc-per-node 2 train.py"
  twinrun diff a.pt b.safetensors
  twinrun diff logs/a logs/b
  twinrun diff train.py        (why is it not repeatable?)

Exit status: 0 for identical or rounding, 1 for different, 2 for trouble. Ctrl-C gives the answer so far, and 130.
"""

import argparse
import signal

from twinrun.cli.options import add_isolation, add_limits, add_output, add_python, add_revisions, add_trust, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "a", metavar="A", help="a script, a notebook, a quoted command, a run folder, a trace, a checkpoint or logs"
    )
    parser.add_argument("b", metavar="B", nargs="?", help="another; or give --rev. With neither, B is a rerun of A")
    add_revisions(parser)
    add_output(parser)
    add_limits(parser)
    add_python(parser)
    add_trust(parser)
    add_isolation(parser)


def run(arguments: argparse.Namespace) -> int:
    from twinrun.common.files import to_json
    from twinrun.diagnosis.api import diff
    from twinrun.diagnosis.report import describe_diff
    from twinrun.stored.findings import StoredDiagnosis

    diagnosis = diff(
        arguments.a,
        arguments.b,
        rev=arguments.rev,
        out=arguments.out,
        max_steps=arguments.max_steps,
        timeout=arguments.timeout,
        python=arguments.python,
        trust=arguments.trust,
        sandbox=arguments.sandbox,
        network=arguments.network,
        say=say,
        attended=True,
    )
    if arguments.json:
        print(to_json(diagnosis).rstrip())
    elif isinstance(diagnosis, StoredDiagnosis):
        from twinrun.stored.report import describe_stored

        print(describe_stored(diagnosis))
    else:
        print(describe_diff(diagnosis))
    if not isinstance(diagnosis, StoredDiagnosis) and diagnosis.interrupted:
        return 128 + signal.SIGINT
    return int(diagnosis.verdict == "different")
