"""Write a trained model as one file, which is all that prediction and fine-tuning need."""

import argparse
import shlex
from collections.abc import Sequence

from octnnunet.cli.messages import reporting
from octnnunet.cli.options import DATASET_HELP, add_model
from octnnunet.cli.parsing import make_parser, parse_arguments
from octnnunet.cli.startup import resolve_lazy_imports
lazy from octnnunet.inference import export_model


def _parser() -> argparse.ArgumentParser:
    parser = make_parser(__doc__, "octnnunet_export -d Cardiac -o heart.octnnunet")
    parser.add_argument("-d", dest="dataset", required=True, help=DATASET_HELP)
    parser.add_argument("-o", dest="output", required=True, metavar="FILE")
    add_model(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace an existing file")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Run `octnnunet_export` with these arguments, or by default with those of the process."""
    arguments = parse_arguments(_parser(), argv)
    with reporting():
        resolve_lazy_imports(globals())
        exported = export_model(**vars(arguments))
        for label, scores in exported.scores.items():
            if scores["Dice"] is not None:
                print(f"{label}: Dice {scores['Dice']:.3f} over {exported.validation_cases} validation cases")
        for labeller in dict.fromkeys(name for run in exported.folds.values() for name in run.model_labelled):
            print(f"It was trained on cases that were model-labelled, by {labeller}.")
        print(f"Wrote {arguments.output}, with fold {', '.join(exported.folds)}")
        print(f"Next: octnnunet_predict -m {shlex.quote(arguments.output)} -i SCANS -o MASKS")
