"""Apply a run's best weights, or a search's ensemble, to a table, and write CSV with one line per row.

twinrun predict outputs/RUN new.csv --keep id --output predictions.csv
"""

import argparse
import io
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a folder that `twinrun train` or `tune` made")
    parser.add_argument("file", type=Path, metavar="FILE", help="a table with the columns that the run used")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="e.g. data.decimal=comma, or trust=true")
    parser.add_argument("--keep", action="append", default=[], metavar="COLUMN", help="copy it out; may be repeated")
    parser.add_argument("--output", type=Path, metavar="CSV", help="default: standard output")


def run(arguments: argparse.Namespace) -> int:
    from twinrun.common.files import make_folder, save_csv, write_csv
    from twinrun.common.text import paragraph
    from twinrun.errors import TwinrunError
    from twinrun.training.api import predict
    from twinrun.training.report import describe_scores

    output = arguments.output
    if output and output.exists() and arguments.file.exists() and output.samefile(arguments.file):
        raise TwinrunError(f"--output would overwrite the input, {output}. Choose another name.")
    if output and (output.is_dir() or output.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".json")):
        raise TwinrunError(f"--output is a CSV file, and {output} cannot be one. Give a name such as predictions.csv.")
    predictions = predict(arguments.run, arguments.file, *arguments.overrides, keep=arguments.keep)
    for note in predictions.notes:
        print(paragraph(note, "note: "), file=sys.stderr)
    if predictions.score:
        score = f"{describe_scores(predictions.score)} on {predictions.scored_rows:,} rows"
        print(paragraph(f"{score}, which flatters the model if it trained on them", "score: "), file=sys.stderr)
    if output and output.exists() and not output.is_file():  # a pipe or a device, which must not be replaced
        with output.open("w", encoding="utf-8", newline="") as stream:
            write_csv(stream, predictions.header, predictions.rows())
    elif output:
        make_folder(output.parent)
        save_csv(output.resolve(), predictions.header, predictions.rows())
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # labels are data, and must not be escaped
        write_csv(sys.stdout, predictions.header, predictions.rows())
    return 0
