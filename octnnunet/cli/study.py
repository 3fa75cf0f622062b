"""Train every fold of every configuration, skip what is finished, and compare them."""

import argparse
from collections.abc import Sequence

from octnnunet.cli.compare import print_comparison
from octnnunet.cli.messages import reporting
from octnnunet.cli.options import DATASET_HELP, add_device, add_schedule, add_trainer_and_plan
from octnnunet.cli.parsing import make_parser, parse_arguments
from octnnunet.cli.startup import resolve_lazy_imports
lazy from octnnunet.study import run_study


def _slurm_setting(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not key or not value:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got '{text}'")
    return key, value


def _gather(settings: Sequence[tuple[str, str]]) -> dict[str, str]:
    """A setting that is repeated, as `setup` may be, gets a line for each value."""
    gathered: dict[str, str] = {}
    for key, value in settings:
        gathered[key] = f"{gathered[key]}\n{value}" if key in gathered else value
    return gathered


def _parser() -> argparse.ArgumentParser:
    parser = make_parser(__doc__, "octnnunet_study -d Cardiac --preset gupta2021")
    parser.add_argument("-d", dest="dataset", required=True, help=DATASET_HELP)
    parser.add_argument(
        "--preset", metavar="NAME", help="plan with a built-in preset or a JSON file (default: the existing plan)"
    )
    add_schedule(parser)
    add_trainer_and_plan(parser)
    add_device(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--gpus", nargs="+", metavar="ID", help="train one run at a time on each of these")
    where.add_argument(
        "--slurm",
        nargs="*",
        action="extend",
        type=_slurm_setting,
        metavar="KEY=VALUE",
        help="as a Slurm array, such as with partition=gpu time=10:00:00",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Run `octnnunet_study` with these arguments, or by default with those of the process."""
    arguments = parse_arguments(_parser(), argv)
    if arguments.slurm is not None:
        arguments.slurm = _gather(arguments.slurm)
    with reporting():
        resolve_lazy_imports(globals())
        print_comparison(run_study(**vars(arguments)))
