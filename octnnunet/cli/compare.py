"""Rank the trained configurations on Dice and border Dice, with paired tests by patient."""

import argparse
from collections.abc import Sequence

from octnnunet.cli.messages import reporting
from octnnunet.cli.options import DATASET_HELP, add_device, add_ventricles
from octnnunet.cli.parsing import make_parser, parse_arguments
from octnnunet.cli.startup import resolve_lazy_imports
from octnnunet.cli.tables import print_table
lazy from octnnunet.comparison import Comparison, compare


def _parser() -> argparse.ArgumentParser:
    parser = make_parser(__doc__, "octnnunet_compare -d Cardiac --add theirs=their/predictions")
    parser.add_argument("-d", dest="dataset", help=f"{DATASET_HELP} (default: the only one with results)")
    parser.add_argument(
        "-c", dest="models", nargs="+", default=[], metavar="MODEL", help="default: all that are trained, nnU-Net's too"
    )
    parser.add_argument(
        "--add", nargs="+", action="extend", default=[], metavar="NAME=FOLDER", help="other predictions to rank"
    )
    parser.add_argument(
        "--test",
        nargs="*",
        metavar="FOLDER",
        help="also score an external test set: the dataset's imagesTs and labelsTs, another folder's, or SCANS LABELS",
    )
    parser.add_argument("--test_patients", metavar="TABLE", help="default: patients.csv beside its labels' folder")
    parser.add_argument(
        "--test_add", nargs="+", action="extend", default=[], metavar="NAME=FOLDER", help="other predictions of it"
    )
    parser.add_argument("-o", dest="output", metavar="FOLDER", help="default: comparison, in the dataset's results")
    parser.add_argument("--overwrite", action="store_true", help="replace files of your own in that folder")
    add_ventricles(parser)
    add_device(parser)
    return parser


def _named_folders(parser: argparse.ArgumentParser, option: str, entries: Sequence[str]) -> dict[str, str]:
    folders = {}
    for entry in entries:
        name, _, folder = entry.partition("=")
        if not name or not folder or name in folders:
            parser.error(f"{option} takes NAME=FOLDER, with a different name for each folder")
        folders[name] = folder
    return folders


def _print_ranking(comparison: Comparison) -> None:
    dataset = f"{comparison.dataset} (synthetic)" if comparison.synthetic else comparison.dataset
    header = ["rank", "model", "mean rank", "Dice", "border Dice", "HD95 (mm)", "missed"]
    rows = [
        [
            standing.rank,
            standing.model,
            f"{standing.mean_rank:.2f}",
            f"{standing.Dice:.4f}",
            f"{standing.BorderDice:.4f}",
            f"{standing.HD95:.1f}",
            standing.missed,
        ]
        for standing in comparison.ranking
    ]
    print(comparison.design)
    print_table(f"{dataset}: {comparison.patients} patient(s), {comparison.cases} case(s)", header, rows)
    for sentence in (*comparison.verdict, *comparison.notes):
        print(sentence)


def print_comparison(comparison: Comparison) -> None:
    """Print the ranking, what it shows, and where the report is."""
    _print_ranking(comparison)
    if comparison.test:
        print()
        _print_ranking(comparison.test)
    print(f"Report: {comparison.report}")
    print("Next: open the report in a browser, or share a model with octnnunet_export")


def main(argv: Sequence[str] | None = None) -> None:
    """Run `octnnunet_compare` with these arguments, or by default with those of the process."""
    parser = _parser()
    arguments = parse_arguments(parser, argv)
    arguments.add = _named_folders(parser, "--add", arguments.add)
    arguments.test_add = _named_folders(parser, "--test_add", arguments.test_add)
    arguments.test = arguments.test or arguments.test is not None  # without a folder, it means the dataset's own
    with reporting():
        resolve_lazy_imports(globals())
        print_comparison(compare(**vars(arguments)))
