"""Options that several commands have."""

from argparse import ArgumentParser

from octnnunet.data.folders import PLANS, TRAINER

DATASET_HELP = "Cardiac, 1 or Dataset001_Cardiac"
CONFIGURATION_HELP = "octree, octree_tau, downsampled, dense, or a plug-in's"


def add_device(parser: ArgumentParser) -> None:
    """Add `-device`."""
    parser.add_argument("-device", choices=["cpu", "cuda", "mps"], help="default: cuda if there is a GPU, else cpu")


def add_trainer_and_plan(parser: ArgumentParser) -> None:
    """Add `-tr` and `-p`."""
    parser.add_argument("-tr", dest="trainer", default=TRAINER, help="default: %(default)s")
    parser.add_argument("-p", dest="plans", default=PLANS, help="the plan's name (default: %(default)s)")


def repeat_trainer_and_plan(trainer: str = TRAINER, plans: str = PLANS) -> str:
    """Return the `-tr` and `-p` to append to a proposed command. Default values are left out."""
    text = ""
    if trainer != TRAINER:
        text += f" -tr {trainer}"
    if plans != PLANS:
        text += f" -p {plans}"
    return text


def add_model(parser: ArgumentParser) -> None:
    """Add `-c`, `-f`, `-tr` and `-p`, which choose a trained model among a dataset's results."""
    parser.add_argument(
        "-c", dest="configuration", metavar="CONFIG", help=f"{CONFIGURATION_HELP} (default: the best that is trained)"
    )
    parser.add_argument("-f", dest="folds", nargs="+", metavar="FOLD", help="default: every finished fold")
    add_trainer_and_plan(parser)


def add_workers(parser: ArgumentParser, several: bool = False) -> None:
    """Add `-np`. With `several` it takes a list of numbers, as nnU-Net's planning does."""
    parser.add_argument(
        "-np",
        dest="workers",
        type=int,
        nargs="+" if several else None,
        metavar="N",
        help="cases to work on at once (default: the cores, up to 8)",
    )


def add_schedule(parser: ArgumentParser) -> None:
    """Add `--minutes`, `--epochs` and `--seed`."""
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=float, metavar="M", help="train each fold for this long")
    length.add_argument("--epochs", type=int, metavar="N", help="default: the plan's")
    parser.add_argument("--seed", type=int, default=0, metavar="S")


def add_patients(parser: ArgumentParser) -> None:
    """Add `--patients`."""
    parser.add_argument(
        "--patients",
        metavar="TABLE",
        help="CSV or Excel, with the columns case, patient and perhaps phase (default: by names such as p1_ED)",
    )


def add_ventricles(parser: ArgumentParser) -> None:
    """Add `--ef`."""
    parser.add_argument(
        "--ef",
        dest="ventricles",
        nargs="+",
        metavar="LABEL",
        help="labels that get an ejection fraction (default: those named like a ventricle or an atrium)",
    )
