"""Making a command's parser, and running it."""

import argparse
import io
import sys
from collections.abc import Sequence

from octnnunet import __version__
from octnnunet.errors import suggest


def make_parser(description: str | None, example: str) -> argparse.ArgumentParser:
    """Make a parser with `--help` and `--version`.

    Args:
        description: What the command does.
        example: A whole command line, which the help shows. Its first word is the command's name.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name, or τ, must not end a run where the locale lacks it
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog=example.split()[0],
        description=description,
        epilog=f"example:\n  {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"octnnunet {__version__}")
    return parser


def parse_arguments(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse like `parser.parse_args`, and propose the nearest option to a misspelt one.

    argparse's own `suggest_on_error` covers only the values of `choices`.
    """
    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        message = f"unrecognized arguments: {' '.join(unknown)}"
        if unknown[0].startswith("-") and unknown[0] != "-":
            message += f". {suggest(unknown[0], parser._option_string_actions)}"
        parser.error(message)
    return arguments
