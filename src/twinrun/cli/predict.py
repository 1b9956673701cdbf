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
    from twinrun.training.config.compose import read_values
    from twinrun.training.outputs import check_predictions_file
    from twinrun.training.predict import open_model, predict_table
    from twinrun.training.report import describe_scores

    output = arguments.output
    model, reading = open_model(arguments.run, read_values(arguments.overrides))
    if output:
        check_predictions_file(output, arguments.file, model.settings.data, model.encoder)
    predictions = predict_table(model, arguments.file, reading, arguments.keep)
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
