"""Score a folder of segmentations against a folder of references, or one file against another."""

import argparse
from collections.abc import Sequence

from octnnunet.cli.messages import reporting
from octnnunet.cli.options import add_patients, add_ventricles, add_workers
from octnnunet.cli.parsing import make_parser, parse_arguments
from octnnunet.cli.startup import resolve_lazy_imports
from octnnunet.cli.tables import print_table
lazy from octnnunet.evaluation import Evaluation, evaluate
lazy from octnnunet.evaluation.metrics import METRICS, describe_tolerances


def _parser() -> argparse.ArgumentParser:
    parser = make_parser(__doc__, "octnnunet_evaluate labelsTs masks")
    parser.add_argument("references")
    parser.add_argument("predictions", help="named like the references")
    parser.add_argument("-o", dest="output", metavar="FOLDER", help="default: evaluation, among the predictions")
    parser.add_argument(
        "-djfile",
        dest="dataset_json",
        metavar="FILE",
        help="names the labels (default: dataset.json beside the references' folder, if any)",
    )
    add_ventricles(parser)
    add_patients(parser)
    parser.add_argument(
        "--tolerance", type=float, metavar="MM", help="the surface Dice's (default: 1 mm, but from one to three voxels)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace files of your own in the output folder")
    add_workers(parser)
    return parser


def print_evaluation(result: Evaluation) -> None:
    """Print each label's mean scores, and where the tables are."""
    rows = []
    for value, label in result.labels.items():
        means = result.summary.mean[value]
        cells = [
            "absent" if means[key] is None else f"{means[key]:.{metric.digits}f}" for key, metric in METRICS.items()
        ]
        missed = sum(row["missed"] for row in result.per_case if row["label"] == label)
        rows.append([label, *cells, missed])
    titles = [metric.title for metric in METRICS.values()]
    print_table(f"Means over {len(result.summary.metric_per_case)} case(s)", ["Label", *titles, "Missed"], rows)
    print(f"Surface Dice has a tolerance of {describe_tolerances(row['tolerance_mm'] for row in result.per_case)}.")
    print(f"Wrote summary.json, per_case.csv and function.csv ({len(result.function)} rows) to {result.folder}")
    print("Next: to test these predictions against others, octnnunet_compare --add NAME=FOLDER")


def main(argv: Sequence[str] | None = None) -> None:
    """Run `octnnunet_evaluate` with these arguments, or by default with those of the process."""
    arguments = parse_arguments(_parser(), argv)
    with reporting():
        resolve_lazy_imports(globals())
        print_evaluation(evaluate(**vars(arguments)))
