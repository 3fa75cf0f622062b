"""Show what is planned, running and finished."""

import argparse
from collections.abc import Sequence

from octnnunet.cli.messages import reporting
from octnnunet.cli.options import DATASET_HELP
from octnnunet.cli.parsing import make_parser, parse_arguments
from octnnunet.cli.startup import resolve_lazy_imports
from octnnunet.cli.tables import print_table
from octnnunet.data.folders import Folders
lazy from octnnunet.study.status import DatasetStatus, read_status


def _parser() -> argparse.ArgumentParser:
    parser = make_parser(__doc__, "octnnunet_status -d Cardiac")
    parser.add_argument("-d", dest="dataset", help=f"{DATASET_HELP} (default: all)")
    return parser


def print_status(status: DatasetStatus) -> None:
    """Print the state of each fold of a dataset's models, and the command to run next."""
    every_fold = {fold for states in status.folds.values() for fold in states}
    folds = sorted(every_fold, key=lambda fold: fold.zfill(3))  # numbers in their order, then "all"
    if folds:
        header = ["model"] + [f"fold {fold}" for fold in folds]
        rows = [[model] + [states.get(fold, "") for fold in folds] for model, states in status.folds.items()]
        print_table(f"{status.name} (finished folds show their Dice)", header, rows)
    else:
        print(f"{status.name} is not planned.")
    print(f"Next: {status.next_command}")


def main(argv: Sequence[str] | None = None) -> None:
    """Run `octnnunet_status` with these arguments, or by default with those of the process."""
    arguments = parse_arguments(_parser(), argv)
    with reporting():
        resolve_lazy_imports(globals())
        statuses = read_status(arguments.dataset)
        if not statuses:
            print(f"There is no dataset in {Folders.from_environment().raw}.")
            print("Next: octnnunet_import --help")
        for status in statuses:
            print_status(status)
