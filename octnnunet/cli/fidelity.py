"""Measure what octrees and downsampling keep of scans and their labels. It needs no plan and no training."""

import argparse
from collections.abc import Sequence

from octnnunet.cli.messages import reporting
from octnnunet.cli.options import DATASET_HELP
from octnnunet.cli.parsing import make_parser, parse_arguments
from octnnunet.cli.startup import resolve_lazy_imports
from octnnunet.cli.tables import print_table
lazy from octnnunet.fidelity import Fidelity, measure_fidelity
lazy from octnnunet.reporting.wording import numbers

COLUMN_FORMATS = {"footprint": ".1%", "method": "", "tau": ".4g", "RMSE": ".3g", "Dice": ".3f", "BorderDice": ".3f"}


def _parser() -> argparse.ArgumentParser:
    parser = make_parser(__doc__, "octnnunet_fidelity -i scan.nii.gz -l labels.nii.gz --footprints 0.05 0.125")
    parser.argument_default = argparse.SUPPRESS  # so that the function's own defaults apply
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("-d", dest="dataset", help=DATASET_HELP, default=None)
    source.add_argument("-i", dest="image", help="one scan, in place of a dataset", default=None)
    parser.add_argument("-l", dest="label", help="that scan's label file")
    parser.add_argument("--footprints", type=float, nargs="+", metavar="F", help="default: 0.05 0.125 0.24 0.42")
    parser.add_argument(
        "--window", type=float, nargs=2, metavar=("LOW", "HIGH"), help="the windowed octree's (default: the planner's)"
    )
    parser.add_argument(
        "-o", dest="output", metavar="FOLDER", help="default: fidelity in the dataset's results, or IMAGE_fidelity"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace files of your own in that folder")
    return parser


def print_fidelity(result: Fidelity) -> None:
    """Print each method's mean scores at each footprint, what they show, and where the report is."""
    header = ["footprint", "method", f"τ ({result.unit})", f"RMSE ({result.unit})", "Dice", "border Dice"]
    columns = [numbers(result.means[name], form) for name, form in COLUMN_FORMATS.items()]
    print_table("Means over patients and labels", header, list(zip(*columns, strict=True)))
    for sentence in result.verdict:
        print(sentence)
    print(f"Report: {result.report}")
    print("Next: open the report in a browser")


def main(argv: Sequence[str] | None = None) -> None:
    """Run `octnnunet_fidelity` with these arguments, or by default with those of the process."""
    arguments = parse_arguments(_parser(), argv)
    with reporting():
        resolve_lazy_imports(globals())
        print_fidelity(measure_fidelity(**vars(arguments)))
