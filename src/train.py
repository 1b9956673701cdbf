"""`python -m src.train [OVERRIDE...]`: the same as `twinrun train`."""

import sys

from twinrun.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
