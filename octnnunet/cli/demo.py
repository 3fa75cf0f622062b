"""Synthesize cardiac CT, plan, train five folds of octree and downsampled, and compare them."""

import argparse
from collections.abc import Sequence

from octnnunet.cli.compare import print_comparison
from octnnunet.cli.messages import reporting
from octnnunet.cli.options import add_device
from octnnunet.cli.parsing import make_parser, parse_arguments
from octnnunet.cli.startup import resolve_lazy_imports
lazy from octnnunet.demo import run_demo


def _parser() -> argparse.ArgumentParser:
    parser = make_parser(__doc__, "octnnunet_demo -o /tmp/demo")
    parser.argument_default = argparse.SUPPRESS  # so that the function's own defaults apply
    parser.add_argument("-o", dest="folder", help="holds everything (default: octnnunet_demo)")
    parser.add_argument("--patients", type=int, metavar="N", help="default: 15")
    parser.add_argument("--size", type=int, metavar="N", help="voxels along each side (default: 64)")
    parser.add_argument(
        "--minutes", type=float, metavar="M", help="for each of the ten folds (default: a fixed number of steps)"
    )
    add_device(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Run `octnnunet_demo` with these arguments, or by default with those of the process."""
    arguments = parse_arguments(_parser(), argv)
    with reporting():
        resolve_lazy_imports(globals())
        print_comparison(run_demo(**vars(arguments)))
