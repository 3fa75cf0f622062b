"""Make a dataset in nnUNet_raw from plain folders or a Decathlon task, or add to one. Your own files are only read."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from octnnunet.cli.messages import reporting
from octnnunet.cli.options import add_patients
from octnnunet.cli.parsing import make_parser, parse_arguments
from octnnunet.cli.startup import resolve_lazy_imports
from octnnunet.data.folders import Folders
lazy from octnnunet.data.dataset import load_dataset
lazy from octnnunet.data.importing import add_cases, import_dataset
lazy from octnnunet.data.model_labels import count_model_labelled


def _named_value(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not name or not value.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, such as LV=1; got '{text}'")
    return name, int(value)


def _named_parts(text: str) -> tuple[str, str]:
    name, _, parts = text.partition("=")
    return name, parts if "=" in text else name


def _parser() -> argparse.ArgumentParser:
    example = "octnnunet_import Cardiac --images scans --labels masks --channels CT --label_names LV=1 LA=2"
    parser = make_parser(__doc__, example)
    parser.add_argument("name", help="Cardiac, or Dataset007_Cardiac to choose the number")
    parser.add_argument("--images", metavar="FOLDER", help="a file, or a DICOM folder, for each scan")
    parser.add_argument("--labels", metavar="FOLDER", help="named like the scans, or a mask a structure: p1/LV.nii.gz")
    parser.add_argument("--channels", nargs="+", metavar="NAME", help="each channel's modality, such as CT or MRI")
    parser.add_argument(
        "--label_names",
        nargs="+",
        type=_named_value,
        default=[],
        metavar="NAME=VALUE",
        help="default: each value, Slicer segment or structure's mask that is found",
    )
    parser.add_argument("--decathlon", metavar="FOLDER", help="a task's folder, in place of the four options above")
    parser.add_argument(
        "--structures",
        nargs="+",
        type=_named_parts,
        default=[],
        metavar="NAME=PARTS",
        help="take only these from the masks, by name or value: aorta LV=heart_ventricle_left lungs=10+11",
    )
    parser.add_argument("--model_labelled", metavar="MODEL", help="record that this model made the masks")
    parser.add_argument("--add", action="store_true", help="add the cases that have a mask to an existing dataset")
    parser.add_argument("--replace", action="store_true", help="as --add, and a mask may replace a case's labels")
    add_patients(parser)
    return parser


def _add(arguments: argparse.Namespace) -> Path:
    done = add_cases(
        arguments.name,
        images=arguments.images,
        labels=arguments.labels,
        replace=arguments.replace,
        structures=arguments.structures,
        model_labelled=arguments.model_labelled,
        patients=arguments.patients,
    )
    print(
        f"Added {len(done.added)} case(s) to {done.folder}, replaced the labels of {len(done.replaced)}, "
        f"and found {len(done.unchanged)} unchanged."
    )
    return done.folder


def _print_model_labelled(folder: Path) -> None:
    dataset = load_dataset(folder.name, Folders.from_environment())
    for model, count in count_model_labelled(dataset, dataset.cases).items():
        print(f"{count} of its {len(dataset.cases)} cases are model-labelled, by {model}.")


def main(argv: Sequence[str] | None = None) -> None:
    """Run `octnnunet_import` with these arguments, or by default with those of the process."""
    parser = _parser()
    arguments = parse_arguments(parser, argv)
    for option in "label_names", "structures":
        pairs = getattr(arguments, option)
        if len(dict(pairs)) < len(pairs):
            parser.error(f"--{option} needs a different name for each value")
        setattr(arguments, option, dict(pairs))
    is_adding = arguments.add or arguments.replace
    if is_adding and (arguments.channels or arguments.label_names or arguments.decathlon or not arguments.labels):
        parser.error("--add and --replace need --labels, and take the channels and label names from the dataset")
    with reporting():
        resolve_lazy_imports(globals())
        if is_adding:
            folder = _add(arguments)
        else:
            del arguments.add, arguments.replace
            folder = import_dataset(**vars(arguments))
            print(f"Wrote {folder}")
        _print_model_labelled(folder)
        print(f"Next: octnnunet_plan_and_preprocess -d {folder.name}")
